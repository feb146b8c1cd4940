"""The `steadfit` command. Each subcommand imports its code when it is called, since torch and MLflow take seconds."""

import argparse
import os
import re
import signal
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

from steadfit.commands.project.template import require_current_format
from steadfit.errors import UserError, require_extra
from steadfit.imports import without_garbage_collection
from steadfit.paths import CHAMPION_OF
from steadfit.stages.guard import running
from steadfit.terminal import protect_output

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
WITH_MODEL = ("predict", "score", "explain", "suggest", "export", "serve")
# Every command but these needs the project's dvc.yaml and conf/ to be of this release.
WITHOUT_PIPELINE = ("init", "upgrade", "sync", "ui", *WITH_MODEL)
STAGES = ("configure", "download", "preprocess", "train", "evaluate", "compare")
LOG_RESULTS = "tracking.sync:log_results"
WARN_IF_OLDER = "commands.staleness:warn_if_older"
RUN = "the name of a run in models/, the path of such a folder, or DATASET@champion"


def main(words: list[str] | None = None, model: Path | None = None) -> None:
    """The scripts of an export give its folder as `model`."""
    arguments = vars(_parser(model).parse_args(words))
    protect_output()
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # Apple's GPU lacks some operations, such as hinge loss
    signal.signal(signal.SIGTERM, _terminate)
    try:
        command = arguments.pop("command")
        if command not in WITHOUT_PIPELINE:
            require_current_format()
        if extra := arguments.pop("extra"):
            require_extra(extra)
        functions = arguments.pop("functions")
        with ExitStack() as stack:
            if command in ("train", "compare"):
                stack.enter_context(_call("tracking.recorder:running", {"saves_model": command == "train"}))
            if command in STAGES:
                stack.enter_context(running(command, next(iter(arguments.values()), None)))
            elif command in WITH_MODEL and (found := re.fullmatch(CHAMPION_OF, arguments["run"])):
                folder = _call("tracking.registry:champion_folder", {"dataset": found[1]})
                arguments["run"] = str(stack.enter_context(folder))
            _run(command, functions, arguments)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os._exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _run(command: str, functions: list[str], arguments: dict[str, Any]) -> None:
    try:
        for function in functions:
            _call(function, arguments)
    except UserError:
        if command in ("compare", "scores"):  # they fail if any run has no score, and MLflow still lacks the others'
            with suppress(UserError):
                _call(LOG_RESULTS, {})
        raise


def _call(function: str, arguments: dict[str, Any]) -> Any:
    module, name = function.split(":")
    with without_garbage_collection():
        call = getattr(import_module(f"steadfit.{module}"), name)
    return call(**arguments)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Left alone, Lightning answers SIGTERM with exit code 0, and DVC would record a half-trained model as finished."""
    raise SystemExit(128 + number)


def _parser(model: Path | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("steadfit", description="To train, edit params.yaml and run `dvc repro`.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, purpose: str, *functions: str, extra: str = "") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.set_defaults(functions=functions, extra=extra, command=name)
        return added

    def with_model(name: str, purpose: str, function: str, extra: str = "") -> argparse.ArgumentParser:
        if model:
            (added := command(name, purpose, function)).set_defaults(run=str(model))
            added.prog = f"python {name}.py"
        else:
            added = command(name, purpose, WARN_IF_OLDER, function, extra=extra)
            added.add_argument("run", metavar="RUN", help=RUN)
        return added

    init = command("init", "start a project in a new folder", "commands.project.init:init")
    init.add_argument("folder", type=Path, metavar="DIR")
    start = init.add_mutually_exclusive_group()
    start.add_argument("--data", type=Path, metavar="PATH", help="your folder of images, or your table")
    start.add_argument("--example", metavar="NAME", help="start from examples/NAME.yaml")
    init.add_argument(
        "--target",
        metavar="COLUMN",
        action="append",
        help="the column to predict, or each label's yes/no column. Without it, the likely ones are listed",
    )
    init.add_argument("--sheet", help="of an Excel file")
    init.add_argument("--encoding", help="of a CSV file, if it is not UTF-8")

    command("upgrade", "bring a project from an earlier release up to date", "commands.project.upgrade:upgrade")
    command(
        "check",
        "check params.yaml and MLflow's store, and write nothing",
        "stages.configure.stage:resolve",
        "tracking.client:check_store",
    )
    clean = command("clean", "delete what removed runs and datasets left behind", "commands.clean:clean")
    clean.add_argument("--dry-run", action="store_true", help="only list it")
    command("scores", "print the score table", "commands.staleness:scores")
    command("sync", "create or complete MLflow's records from the saved files", "tracking.sync:sync")
    command("ui", "show the runs in MLflow", "tracking.ui:ui").add_argument("--port", type=int, default=5000)

    predict = with_model("predict", "answer for images, folders of images, or tables", "commands.predict:predict")
    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    predict.add_argument("--out", type=Path, metavar="FILE", help="write a CSV file instead of printing")
    predict.add_argument(
        "--min-confidence",
        type=float,
        metavar="P",
        help="leave an answer empty if its confidence is below P, such as 0.9",
    )
    predict.add_argument(
        "--sort", type=Path, metavar="DIR", help="copy each image into a folder named after its answer"
    )

    score = with_model("score", "score a model on new labelled data", "commands.score.score:score")
    score.add_argument("path", type=Path, metavar="PATH", help="a table, or a folder of images")
    score.add_argument("--out", type=Path, metavar="DIR", help="write metrics.json, predictions.csv and index.html")
    score.add_argument(
        "--target", metavar="COLUMN", action="append", help="the column of true answers (default: as in training)"
    )
    score.add_argument(
        "--by", metavar="COLUMN", action="append", help="also score each of this column's values; may be repeated"
    )

    score.add_argument("--against", metavar="OTHER", help="another run, a model's folder, champion or DATASET@champion")

    promote = command(
        "promote", "make a run its dataset's champion in MLflow", WARN_IF_OLDER, "commands.promote:promote"
    )
    promote.add_argument("run", metavar="RUN", help="the name of a run in params.yaml")
    how = promote.add_mutually_exclusive_group()
    how.add_argument("--on", type=Path, metavar="PATH", help="compare the two on these new labelled examples")
    how.add_argument("--undo", action="store_true", help="go back to the champion before the present one")
    promote.add_argument(
        "--margin",
        type=float,
        metavar="X",
        help="the largest loss to accept, in the metric's units (default: 0.02, which is 2 points; or 2%% of the "
        "champion's score, where the metric has no bounds)",
    )
    promote.add_argument("--dry-run", action="store_true", help="only say what would happen")

    explain = with_model("explain", "say why a model gives its answers", "commands.explain:explain")
    explain.add_argument("path", type=Path, metavar="PATH", help="a table, an image or a folder of images")
    explain.add_argument("--out", type=Path, metavar="DIR", help="write a page, and the reasons or heat maps as files")
    explain.add_argument("--towards", metavar="ANSWER", help="the class or label to explain (default: the one given)")

    suggest = with_model("suggest", "pick the unlabelled examples to label next", "commands.suggest:suggest")
    suggest.add_argument("path", type=Path, metavar="PATH", help="a table, or a folder of images")
    suggest.add_argument("--count", type=int, default=100, metavar="N", help="how many to pick (default: 100)")
    suggest.add_argument("--out", type=Path, metavar="FILE", help="write a CSV file instead of printing")
    for carrying in (predict, suggest):
        carrying.add_argument("--keep", action="append", metavar="COLUMN", help="carry a column over; may be repeated")
    for reading in (predict, score, promote, explain, suggest):
        reading.add_argument("--sheet", help="of an Excel file")
        reading.add_argument("--encoding", default="utf-8", help="of a CSV file")

    export = with_model(
        "export",
        "write a model as ONNX, and as a folder that runs by itself",
        "commands.export.export:export",
        extra="export",
    )
    export.add_argument("--out", type=Path, metavar="DIR", required=True)

    serve = with_model("serve", "answer requests over HTTP", "commands.serve:serve")
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=5001)

    tune = command(
        "tune", "search for better settings, on the validation split", "commands.tune.study:tune", extra="tune"
    )
    tune.add_argument("run", metavar="RUN", help="the name of a run in params.yaml")
    tune.add_argument(
        "--trials", type=int, default=30, help="for each fold, counting those of earlier calls (default: 30)"
    )

    command("configure", "stage: resolve params.yaml", "stages.configure.stage:configure")
    command("download", "stage: fetch or list the files", "stages.download:download").add_argument("dataset")
    preprocess = ("stages.preprocess:preprocess", "report.dataset_page:write_dataset_page")
    command("preprocess", "stage: decode, audit and split", *preprocess).add_argument("dataset")
    command("train", "stage: fit each seed", "stages.train.stage:train").add_argument("run")
    command("evaluate", "stage: score", "stages.evaluate.stage:evaluate", "tracking.sync:log_experiment").add_argument(
        "run"
    )
    command("compare", "stage: rank the runs", "stages.compare.stage:compare", LOG_RESULTS)
    return parser
