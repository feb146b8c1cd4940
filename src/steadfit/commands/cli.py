"""The `steadfit` command. Each subcommand imports its code when it is called, since torch and MLflow take seconds."""

import os
import re
import signal
import sys
from argparse import ArgumentParser
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.metadata import version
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
WITHOUT_PIPELINE = ("init", "upgrade", "sync", "ui", "diff", *WITH_MODEL)
STAGES = ("configure", "download", "preprocess", "train", "evaluate", "compare")
LOG_RESULTS = "tracking.sync:log_results"
WARN_IF_OLDER = "commands.staleness:warn_if_older"


def main(words: list[str] | None = None, model: Path | None = None) -> None:
    """Runs the command that `words` or the command line names. The scripts of an export give its folder as `model`."""
    arguments = vars(_parser(model).parse_args(words))
    protect_output()
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # Apple's GPU lacks some operations, such as hinge loss
    signal.signal(signal.SIGTERM, _terminate)
    try:
        _run(**arguments)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os._exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _run(command: str, functions: list[str], extra: str, **arguments: Any) -> None:
    """Calls each of the command's functions with its arguments. `extra` is an optional install that it needs."""
    if command not in WITHOUT_PIPELINE:
        require_current_format()
    if extra:
        require_extra(extra)
    with ExitStack() as stack:
        if command in STAGES:
            stack.enter_context(running(command, arguments.get("dataset") or arguments.get("run")))
        champion = re.fullmatch(CHAMPION_OF, arguments["run"]) if command in WITH_MODEL else None
        if champion:
            folder = stack.enter_context(_call("tracking.registry:champion_folder", dataset=champion[1]))
            arguments["run"] = str(folder)
        try:
            for function in functions:
                _call(function, **arguments)
        except UserError:
            # These two fail if any run has no score. MLflow should get the scores of the others all the same.
            if command in ("compare", "scores"):
                with suppress(UserError):
                    _call(LOG_RESULTS)
            raise


def _call(function: str, /, **arguments: Any) -> Any:
    """Imports and calls a function that is named as in "commands.clean:clean"."""
    module, name = function.split(":")
    with without_garbage_collection():
        call = getattr(import_module(f"steadfit.{module}"), name)
    return call(**arguments)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Left alone, Lightning answers SIGTERM with exit code 0, and DVC would record a half-trained model as finished."""
    raise SystemExit(128 + number)


class _Commands:
    """Adds subcommands to a parser."""

    def __init__(self, parser: ArgumentParser, model: Path | None) -> None:
        self.subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
        self.model = model

    def add(self, name: str, purpose: str, *functions: str, extra: str = "") -> ArgumentParser:
        command = self.subparsers.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(command=name, functions=functions, extra=extra)
        return command

    def add_with_model(self, name: str, purpose: str, function: str, extra: str = "") -> ArgumentParser:
        """Adds a command whose first argument is a trained model. In an export, that is the export's model."""
        if self.model:
            command = self.add(name, purpose, function)
            command.set_defaults(run=str(self.model))
            command.prog = f"python {name}.py"
        else:
            command = self.add(name, purpose, WARN_IF_OLDER, function, extra=extra)
            forms = "the name of a run in models/, the path of such a folder or of an export, or DATASET@champion"
            command.add_argument("run", metavar="RUN", help=forms)
        return command


def _parser(model: Path | None = None) -> ArgumentParser:
    parser = ArgumentParser("steadfit", description="To train, edit params.yaml and run `dvc repro`.")
    if not model:  # an export runs where steadfit is not installed
        parser.add_argument("--version", action="version", version=f"steadfit {version('steadfit')}")
    commands = _Commands(parser, model)
    _add_project_commands(commands)
    _add_model_commands(commands)
    _add_run_commands(commands)
    _add_stages(commands)
    return parser


def _add_project_commands(commands: _Commands) -> None:
    init = commands.add("init", "start a project in a new folder", "commands.project.init:init")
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

    commands.add("upgrade", "bring a project from an earlier release up to date", "commands.project.upgrade:upgrade")
    commands.add("check", "check params.yaml and MLflow's store, and write nothing", "commands.check:check")
    clean = commands.add("clean", "delete stored fits, and what removed entries left", "commands.clean:clean")
    clean.add_argument("--dry-run", action="store_true", help="only list it")
    commands.add("scores", "print the score table", "commands.staleness:scores")
    diff = commands.add("diff", "give verdicts between two commits or DVC experiments", "commands.diff:diff")
    diff.add_argument("before", metavar="REV", help="a commit, branch or tag, or the name of a DVC experiment")
    diff.add_argument("after", metavar="REV", nargs="?", default="workspace", help="another (default: the workspace)")
    purpose = "write the report's charts as SVG and PDF, and its tables as LaTeX and CSV"
    figures = commands.add("figures", purpose, "commands.figures.command:figures")
    figures.add_argument("--out", type=Path, metavar="DIR", required=True)
    commands.add("sync", "create or complete MLflow's records from the saved files", "tracking.sync:sync")
    ui = commands.add("ui", "show the runs in MLflow", "tracking.ui:ui")
    ui.add_argument("--port", type=int, default=5000)


def _add_model_commands(commands: _Commands) -> None:
    add = commands.add_with_model

    predict = add("predict", "answer for images, folders of images, or tables", "commands.predict:predict")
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

    score = add("score", "score a model on new labelled data", "commands.score.score:score")
    score.add_argument("path", type=Path, metavar="PATH", help="a table, or a folder of images")
    score.add_argument("--out", type=Path, metavar="DIR", help="write metrics.json, predictions.csv and index.html")
    score.add_argument(
        "--target", metavar="COLUMN", action="append", help="the column of true answers (default: as in training)"
    )
    score.add_argument(
        "--by", metavar="COLUMN", action="append", help="also score each of this column's values; may be repeated"
    )
    score.add_argument("--against", metavar="OTHER", help="another run, a model's folder, champion or DATASET@champion")

    explain = add("explain", "say why a model gives its answers", "commands.explain:explain")
    explain.add_argument("path", type=Path, metavar="PATH", help="a table, an image or a folder of images")
    explain.add_argument("--out", type=Path, metavar="DIR", help="write a page, and the reasons or heat maps as files")
    explain.add_argument("--towards", metavar="ANSWER", help="the class or label to explain (default: the one given)")

    suggest = add("suggest", "pick the unlabelled examples to label next", "commands.suggest:suggest")
    suggest.add_argument("path", type=Path, metavar="PATH", help="a table, or a folder of images")
    suggest.add_argument("--count", type=int, default=100, metavar="N", help="how many to pick (default: 100)")
    suggest.add_argument("--out", type=Path, metavar="FILE", help="write a CSV file instead of printing")

    for command in (predict, suggest):
        command.add_argument("--keep", action="append", metavar="COLUMN", help="carry a column over; may be repeated")
    for command in (predict, score, explain, suggest):
        _add_table_options(command)

    purpose = "write a model as ONNX, and as a folder that runs by itself"
    export = add("export", purpose, "commands.export.export:export", extra="export")
    export.add_argument("--out", type=Path, metavar="DIR", required=True)
    export.add_argument("--int8", action="store_true", help="use eight-bit weights, and give a verdict on the loss")

    serve = add("serve", "answer requests over HTTP", "commands.serve:serve")
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=5001)


def _add_run_commands(commands: _Commands) -> None:
    purpose = "make a run its dataset's champion in MLflow"
    promote = commands.add("promote", purpose, WARN_IF_OLDER, "commands.promote:promote")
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
    _add_table_options(promote)

    purpose = "search for better settings, on the validation split"
    tune = commands.add("tune", purpose, "commands.tune.study:tune", extra="tune")
    tune.add_argument("run", metavar="RUN", help="the name of a run in params.yaml")
    tune.add_argument(
        "--trials", type=int, default=30, help="for each fold, counting those of earlier calls (default: 30)"
    )


def _add_table_options(command: ArgumentParser) -> None:
    command.add_argument("--sheet", help="of an Excel file")
    command.add_argument("--encoding", default="utf-8", help="of a CSV file")


def _add_stages(commands: _Commands) -> None:
    commands.add("configure", "stage: resolve params.yaml", "stages.configure.stage:configure")
    download = commands.add("download", "stage: fetch or list the files", "stages.download:download")
    download.add_argument("dataset")
    steps = ("stages.preprocess:preprocess", "report.dataset_page:write_dataset_page")
    preprocess = commands.add("preprocess", "stage: decode, audit and split", *steps)
    preprocess.add_argument("dataset")
    train = commands.add("train", "stage: fit each seed", "stages.train.stage:train")
    train.add_argument("run")
    steps = ("stages.evaluate.stage:evaluate", "tracking.sync:log_experiment")
    evaluate = commands.add("evaluate", "stage: score", *steps)
    evaluate.add_argument("run")
    commands.add("compare", "stage: rank the runs", "stages.compare.stage:compare", LOG_RESULTS)
