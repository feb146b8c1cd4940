"""The `steadfit` command. Each subcommand imports its code when it is called, since torch and MLflow take seconds."""

import argparse
import os
import signal
import sys
from importlib import import_module
from types import FrameType

from steadfit.errors import UserError

# command: (its argument, help, the functions that it calls in turn)
COMMANDS = {
    "check": (None, "check params.yaml and write nothing", ["configure.stage:resolve"]),
    "ui": (None, "show this project's runs in MLflow, on this machine only", ["record.saved:sync", "tracking:ui"]),
    "sync": (None, "create or complete MLflow's records from the saved files", ["record.saved:sync"]),
    "configure": (None, "stage: resolve params.yaml into build/config", ["configure.stage:configure"]),
    "download": ("dataset", "stage: fetch a public set, or list your files", ["prepare.download:download"]),
    "preprocess": ("dataset", "stage: decode, audit and split", ["prepare.preprocess:preprocess"]),
    "train": ("run", "stage: fit one model for each seed", ["train.stage:train"]),
    "evaluate": ("run", "stage: score the saved models", ["evaluate.stage:evaluate", "record.saved:log_evaluation"]),
    "compare": (None, "stage: rank the runs", ["compare.stage:compare", "record.saved:log_comparison"]),
}

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


def main() -> None:
    parser = argparse.ArgumentParser("steadfit", description="Edit params.yaml and run `dvc repro`.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (argument, help_text, _) in COMMANDS.items():
        command = commands.add_parser(name, help=help_text, description=help_text)
        if argument:
            command.add_argument(argument)
    arguments = vars(parser.parse_args())

    os.environ.update(NO_TELEMETRY)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        for function in COMMANDS[arguments.pop("command")][2]:
            module, name = function.split(":")
            getattr(import_module(f"steadfit.{module}"), name)(**arguments)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Stopped before the end.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Left alone, Lightning answers SIGTERM with exit code 0, and DVC would record a half-trained model as finished."""
    raise SystemExit(128 + number)
