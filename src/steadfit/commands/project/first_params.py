"""The `params.yaml` of `steadfit init --data`: a simple baseline and the best default, so that there is a verdict."""

import json
import re
import sys
import unicodedata
from pathlib import Path
from textwrap import indent
from typing import Any, assert_never

from steadfit import paths
from steadfit.commands.project.template import TEMPLATE
from steadfit.data.examples import Examples, Source
from steadfit.data.guess.columns import REASONS
from steadfit.data.guess.survey import Entry, Kind, survey_folder, survey_npz, survey_parquet, survey_table
from steadfit.data.read.formats import bare_name
from steadfit.data.read.tables.audit import main_texts_left_out
from steadfit.data.read.tables.inputs import TableInputs
from steadfit.data.read.tables.source import read_table_source
from steadfit.errors import UserError, as_yaml, require_extra, suggest
from steadfit.stages.configure.datasets import OUTPUT_FOLDERS, resolve_dataset, resolve_source
from steadfit.tasks.registry import task_for

RUNS: dict[Kind, str] = {
    "table": """\
  {0}-logistic: # the baseline: a linear model
    dataset: {0}
    recipe: logistic

  {0}-blend: # a network, trees and a linear model, averaged
    dataset: {0}
    recipe: blend
    baseline: {0}-logistic # the report says whether this run really beats that one
""",
    "text": """\
  {0}-logistic: # the baseline: a linear model of words and characters
    dataset: {0}
    recipe: logistic

  {0}-blend: # adds a published sentence encoder, frozen. Its first use downloads 91 MB.
    dataset: {0}
    recipe: blend
    baseline: {0}-logistic # the report says whether this run really beats that one
""",
    "photos": """\
  {0}-cnn: # the baseline: a small network that learns from scratch
    dataset: {0}
    recipe: cnn
    image_size: 32 # which keeps it quick

  {0}-probe: # a published network, frozen, with a new last layer. Its first use downloads 88 MB.
    dataset: {0}
    recipe: probe
    baseline: {0}-cnn # the report says whether this run really beats that one
""",
    "small images": """\
  {0}-dense: # the baseline: a fully connected network
    dataset: {0}
    recipe: dense

  {0}-cnn: # a small convolutional network
    dataset: {0}
    recipe: cnn
    baseline: {0}-dense # the report says whether this run really beats that one
""",
}
NEEDS = {"photos": ("probe", "pretrained"), "text": ("blend", "text")}  # the recipe that needs an extra, and that extra
COMMENTS = {
    "source": "only ever read",
    "target": "the column to predict",
    "task": "classification, regression, or multilabel for several labels at once",
    "labels": "the table that names each image and its label",
    "header": "the file has no row of column names",
    "image_size": "each row holds the pixels of one image",
    "group": "rows with the same value stay in one split",
    "split": "the latest rows are tested, since a shuffled test would score too well",
    "ignore": "no inputs",
    "types": "any other column holds plain numbers or categories",
}
LINE_COMMENTS = {
    "group: false": "no column says that rows belong together. Name one if they do, such as the patient",
    "split: {shuffle: true}": "the order of the rows tells nothing. To test on the future, write {by: COLUMN}",
    "split: {shuffle: false}": "unbroken stretches are tested, since neighbouring rows are alike",
}
TYPE_COMMENTS = {
    "words": "text, without the rare words that may be private",
    "identifier": "copied into the predictions",
    "person": "never stored, and copied only into new answers",
}
HEAD = "# Edit this file, then run `dvc repro`. To test a change, copy a run, change one key, and name its `baseline`."


def first_params(project: Path, data: Path, target: str | list[str] | None, settings: Entry) -> str:
    """Returns the file's text. `settings` are further keys of the dataset's entry, such as `sheet`."""
    entry, kind, examples = dataset_entry(project, data, target, settings)
    if kind in NEEDS:
        recipe, extra = NEEDS[kind]
        try:
            require_extra(extra)
        except UserError as error:
            print(f"warning: the recipe `{recipe}` cannot train yet. {error}", file=sys.stderr)
    if examples:
        entry |= _decisions(examples)
    name = name_for(data.expanduser().resolve())
    lines = "".join(line for key, value in entry.items() for line in _lines(key, value))
    return f"{HEAD}\n\ndatasets:\n  {name}:\n{indent(lines, '    ')}\nruns:\n{RUNS[kind].format(name)}"


def _decisions(examples: Examples) -> Entry:
    """Returns what was guessed and measured, as settings, so that later data cannot change it unnoticed."""
    inputs = examples.inputs
    assert isinstance(inputs, TableInputs)
    doubtful = main_texts_left_out(inputs.table, inputs.named, inputs.left_out)  # the audit goes on warning of these
    guesses = [guess for name, guess in inputs.guesses.items() if name not in doubtful and _can_be_written(name)]
    unused = [guess for guess in guesses if guess.role != "input" and guess.name != inputs.measured["group"]]
    entry = {
        "task": task_for("auto", examples.form).name,
        **{key: value for key, value in inputs.measured.items() if _can_be_written(value)},
        "ignore": {guess.name: REASONS[guess.role] for guess in unused},
        "types": {guess.name: guess.type for guess in guesses if guess.type},
    }
    return {key: value for key, value in entry.items() if value not in (None, {})}


def _can_be_written(value: object) -> bool:
    """DVC takes ${ in `params.yaml` for the start of a variable."""
    return "${" not in str(value)


def _lines(key: str, value: Any) -> list[str]:
    """Returns one setting as commented lines of YAML. The value of `ignore` maps each column to its reason."""
    if key == "ignore":
        items = {f"- {_as_yaml(name)}": reason for name, reason in value.items()}
    elif key == "types":
        items = {f"{_as_yaml(name)}: {kind}": TYPE_COMMENTS.get(kind, "") for name, kind in value.items()}
    else:
        line = f"{key}: {_as_yaml(value)}"
        return [_commented(line, LINE_COMMENTS.get(line) or COMMENTS.get(key, ""))]
    return [_commented(f"{key}:", COMMENTS[key]), *(_commented(f"  {item}", items[item]) for item in items)]


def _commented(line: str, comment: str) -> str:
    return f"{line} # {comment}\n" if comment else f"{line}\n"


def _as_yaml(value: Any) -> str:
    if isinstance(value, str):
        return as_yaml(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def dataset_entry(
    project: Path, data: Path, target: str | list[str] | None, settings: Entry
) -> tuple[Entry, Kind, Examples | None]:
    """Returns the dataset's entry, the kind of data, and the examples if it is a table, which is quick to read."""
    data, project = data.expanduser().resolve(), project.resolve()
    _check_place(data, project)
    entry = {"source": data.as_posix()} | ({"target": target} if target is not None else {}) | settings
    try:
        entry, kind, examples = _survey(data, entry)
    except UserError as error:  # there is no params.yaml yet, which its key could point into
        raise UserError(f"{error.key or '--data'}{error.separator}{error.args[0]}\nNothing was written.") from None
    if data.is_relative_to(project):
        entry["source"] = data.relative_to(project).as_posix()
    return entry, kind, examples


def _survey(data: Path, entry: Entry) -> tuple[Entry, Kind, Examples | None]:
    table = None
    match resolve_source(entry, TEMPLATE).kind:
        case "public":
            raise UserError(f"{data} is no data of your own. For a public set, use --example.")
        case "folder":
            entry, kind = survey_folder(data, entry)
        case "npz":
            entry, kind = survey_npz(data, entry)
        case "parquet_images":
            entry, kind = survey_parquet(data, entry)
        case "text_files":
            kind = "text"
        case "table" | "pixel_table":
            entry, table = survey_table(data, entry)
            kind = "table" if table else "small images"
        case unknown:
            assert_never(unknown)
    settings, _ = resolve_dataset(entry, TEMPLATE)
    if table is None or settings.source.kind != "table":
        return entry, kind, None
    examples = read_table_source(Source(settings, Path(), {}), table)
    assert isinstance(examples.inputs, TableInputs)
    has_text = any(column.is_free_text for column in examples.inputs.stored.columns)
    return entry, "text" if has_text else kind, examples


def _check_place(data: Path, project: Path) -> None:
    if not data.exists():
        beside = [other.as_posix() for other in data.parent.glob("*")]
        raise UserError(f"{data} does not exist. {suggest(data.as_posix(), beside, '')}".strip())
    if project.is_relative_to(data):
        raise UserError(f"The project would lie inside your data, {data}. Choose a folder outside it.")
    for folder in OUTPUT_FOLDERS:
        if data.is_relative_to(project / folder) or (project / folder).is_relative_to(data):
            raise UserError(f"{data} overlaps {folder.as_posix()}/, where the pipeline writes. Choose another folder.")
    if not _can_be_written(data):
        raise UserError(f"DVC would take the ${{ in {data} for a variable of {paths.PARAMS}. Rename it.")


def name_for(data: Path) -> str:
    """Makes a dataset's name from that of its file or folder."""
    plain = unicodedata.normalize("NFKD", data.name if data.is_dir() else bare_name(data))
    plain = plain.encode("ascii", "ignore").decode()
    name = "-".join(re.findall("[a-z0-9]+", plain.lower())).lstrip("0123456789-")[:30].rstrip("-")
    return "data" if name in ("", "true", "false", "null") else name  # YAML would not read these as text
