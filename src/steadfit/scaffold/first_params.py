"""The `params.yaml` of `steadfit init --data`: a simple baseline and the best default, so that there is a verdict."""

import json
import re
import sys
import unicodedata
from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit import paths
from steadfit.configure.datasets import OUTPUT_FOLDERS, resolve_dataset, resolve_source
from steadfit.errors import UserError, require_extra, setting_line, suggest
from steadfit.scaffold.template import TEMPLATE
from steadfit.sources.examples import Source
from steadfit.sources.formats import bare_name
from steadfit.sources.readers import READERS
from steadfit.sources.survey import Entry, Kind
from steadfit.tasks.targets import read_target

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
NEEDS = {"photos": ("probe", "pretrained"), "text": ("blend", "text")}  # a recipe, and its extra
COMMENTS = {
    "source": "only ever read",
    "target": "the column to predict",
    "task": "an example may have several labels. For one class each, write classification",
    "labels": "the table that names each image and its label",
    "header": "the file has no row of column names",
    "image_size": "each row holds the pixels of one image",
}
HEAD = "# Edit this file, then run `dvc repro`. To test a change, copy a run, change one key, and name its `baseline`."


def first_params(project: Path, data: Path, target: str | list[str] | None, reading: Entry) -> str:
    entry, kind = dataset_entry(project, data, target, reading)
    if kind in NEEDS:
        try:
            require_extra(NEEDS[kind][1])
        except UserError as error:
            print(f"warning: the recipe `{NEEDS[kind][0]}` cannot train yet. {error}", file=sys.stderr)
    name, lines = name_for(data.expanduser().resolve()), []
    for key, value in entry.items():
        line = setting_line(key, value) if isinstance(value, str) else f"{key}: {json.dumps(value, ensure_ascii=False)}"
        lines.append(f"    {line} # {COMMENTS[key]}\n" if key in COMMENTS else f"    {line}\n")
    return f"{HEAD}\n\ndatasets:\n  {name}:\n{''.join(lines)}\nruns:\n{RUNS[kind].format(name)}"


def dataset_entry(project: Path, data: Path, target: str | list[str] | None, reading: Entry) -> tuple[Entry, Kind]:
    data, project = data.expanduser().resolve(), project.resolve()
    _check_place(data, project)
    try:
        entry, kind = _survey(data, target, reading)
    except UserError as error:  # there is no params.yaml yet, which its key could point into
        raise UserError(f"{error.key or '--data'}{error.separator}{error.args[0]}\nNothing was written.") from None
    if data.is_relative_to(project):
        entry["source"] = data.relative_to(project).as_posix()
    return entry, kind


def _survey(data: Path, target: str | list[str] | None, reading: Entry) -> tuple[Entry, Kind]:
    """`data` is an absolute path, and `reading` holds any further keys of the entry."""
    entry = {"source": data.as_posix()} | ({"target": target} if target is not None else {}) | reading
    entry, kind = READERS[resolve_source(entry, TEMPLATE).kind].survey(data, entry)
    settings, _ = resolve_dataset(entry, TEMPLATE)
    if settings.source.kind == "table":  # which is quick to read, and may have a target that holds no classes
        with TemporaryDirectory() as scratch:
            findings = READERS["table"].read(Source(settings, read_target, Path(scratch), {})).findings
        kind = "text" if any(own.kind == "free_text" for own in findings) else kind
    return entry, kind


def _check_place(data: Path, project: Path) -> None:
    if not data.exists():
        beside = [other.as_posix() for other in data.parent.glob("*")]
        raise UserError(f"{data} does not exist. {suggest(data.as_posix(), beside, '')}".strip())
    if project.is_relative_to(data):
        raise UserError(f"The project would lie inside your data, {data}. Choose a folder outside it.")
    for folder in OUTPUT_FOLDERS:
        if data.is_relative_to(project / folder) or (project / folder).is_relative_to(data):
            raise UserError(f"{data} overlaps {folder.as_posix()}/, where the pipeline writes. Choose another folder.")
    if "${" in str(data):
        raise UserError(f"DVC would take the ${{ in {data} for a variable of {paths.PARAMS}. Rename it.")


def name_for(data: Path) -> str:
    plain = unicodedata.normalize("NFKD", data.name if data.is_dir() else bare_name(data))
    plain = plain.encode("ascii", "ignore").decode()
    name = "-".join(re.findall("[a-z0-9]+", plain.lower())).lstrip("0123456789-")[:30].rstrip("-")
    return "data" if name in ("", "true", "false", "null") else name  # YAML would not read these as text
