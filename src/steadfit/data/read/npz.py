"""Reads the arrays of an `.npz` file as images or as a table, without unpickling them or loading images into memory."""

import shutil
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Source
from steadfit.data.read.images.arrays import check_disk, examples_from_arrays
from steadfit.data.read.tables.source import examples_from_frame
from steadfit.errors import SettingError, UserError
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import ClassValue, Finding, SplitName, finding_for

SPLIT_SUFFIXES: dict[str, SplitName] = {
    "_train": "train",
    "_val": "val",
    "_valid": "val",
    "_validation": "val",
    "_test": "test",
}
CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Part:
    """One pair of arrays, such as x_train and y_train."""

    name: str  # of the `x` array, as the file spells it
    split: SplitName | None
    x: np.ndarray  # (n, features) or (n, height, width, channels)
    labels: list[str]
    class_values: dict[str, ClassValue]


def read_npz(source: Source) -> Examples:
    settings, scratch = source.settings, source.scratch
    parts, findings = read_parts(Path(settings.source.path), scratch)
    labels = [label for part in parts for label in part.labels]
    names = [f"{part.name}[{index}]" for part in parts for index in range(len(part.x))]
    given = [part.split for part in parts for _ in part.labels] if parts[0].split else None
    numbers = _numbers(parts, settings)
    if parts[0].x.ndim == 2:
        examples = _table(np.concatenate([part.x for part in parts]), labels, numbers, given, source)
    elif settings.split.shuffle != "auto":
        raise SettingError("does not apply to images. Remove it.", "split.shuffle")
    else:
        examples = examples_from_arrays({part.name: part.x for part in parts}, names, settings, scratch)
    if numbers is not None:
        examples = replace(examples, target_format=ColumnFormat(), form="numbers")
        return examples.assign(name=names, target=numbers, split=given).noting(findings)
    values = {label: value for part in parts for label, value in part.class_values.items()}
    value = np.array([values.get(label, label) for label in labels], object)
    return examples.assign(name=names, target=labels, value=value, split=given).noting(findings)


def _numbers(parts: list[Part], settings: DatasetSettings) -> np.ndarray | None:
    """The targets, if they are numbers to predict."""
    values = [value for part in parts for value in part.class_values.values()]
    has_fractions = any(isinstance(value, float) and value % 1 for value in values)
    if settings.target_form == "classes" or not (has_fractions or settings.target_form == "numbers"):
        return None
    if not all(part.class_values for part in parts):
        raise SettingError(f"is `{settings.task}`, but the file's targets are text.", "task")
    return np.array([part.class_values[label] for part in parts for label in part.labels], float)


def _table(
    x: np.ndarray, labels: list[str], numbers: np.ndarray | None, given: list[SplitName | None] | None, source: Source
) -> Examples:
    frame = pd.DataFrame(x.astype(np.float64), columns=[f"x{index}" for index in range(x.shape[1])])
    # The table reader merges similar labels and drops rows with labels such as "NA", so it is given placeholders.
    y = [f"class {code}" for code in np.unique(labels, return_inverse=True)[1]] if numbers is None else numbers
    form = "classes" if numbers is None else "numbers"
    settings = source.settings.model_copy(update={"target": "y", "group": False, "target_form": form})
    return examples_from_frame(frame.assign(y=y), source._replace(settings=settings), given)


def read_parts(path: Path, scratch: Path) -> tuple[list[Part], list[Finding]]:
    try:
        with zipfile.ZipFile(path) as archive:
            stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            pairs = _pairs(stored, path.name)
            used = [name for x, y, _ in pairs for name in (x, y)]
            check_disk(scratch, sum(archive.getinfo(f"{name}.npy").file_size for name in used))
            arrays = {name: _unpack(archive, name, scratch) for name in used}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UserError(f"{path.name} is damaged, or is not an .npz file. Save it again with numpy.savez.") from None
    parts = []
    for x, y, split in pairs:
        inputs = _inputs(arrays[x], x)
        labels, values = _labels(arrays[y], y)
        if len(inputs) != len(labels):
            raise UserError(f"{x} has {len(inputs):,} examples but {y} has {len(labels):,} labels.")
        parts.append(Part(x, split, inputs, labels, values))
    if len({part.x.shape[1:] for part in parts}) > 1:
        shapes = ", ".join(f"{part.name} {arrays[part.name].shape}" for part in parts)
        raise UserError(f"the examples differ in shape between {shapes}. Give them one shape.")
    if len({arrays[y].dtype.kind in "US" for _, y, _ in pairs}) > 1:
        raise UserError("some labels are names and others are numbers. Use one kind in every split.")
    unused = sorted(set(stored) - set(used))
    message = "Some arrays of the .npz file were not used."
    return parts, finding_for("unused_arrays", "note", message, unused)


def _pairs(stored: list[str], file: str) -> list[tuple[str, str, SplitName | None]]:
    """Returns the names of each x and its y, as the file spells them, and their split."""
    spelt = {name.lower(): name for name in stored}
    suffixes = SPLIT_SUFFIXES if "x_train" in spelt else {"": None}
    wanted = [(f"x{end}", f"y{end}", split) for end, split in suffixes.items() if not end or f"x{end}" in spelt]
    if missing := [name for x, y, _ in wanted for name in (x, y) if name not in spelt]:
        raise UserError(
            f"{file} has no array {missing[0]}. It holds: {', '.join(stored) or 'nothing'}. "
            "Save x and y, or x_train, y_train, x_test and y_test."
        )
    held_out = [f"x{end}" for end in SPLIT_SUFFIXES if f"x{end}" in spelt]
    if held_out and "x_train" not in spelt:
        raise UserError(f"{file} has {held_out[0]} but no x_train. Rename x and y to x_train and y_train.")
    return [(spelt[x], spelt[y], split) for x, y, split in wanted]


def _unpack(archive: zipfile.ZipFile, name: str, scratch: Path) -> np.ndarray:
    path = scratch / f"{name}.npy"
    with archive.open(path.name) as source, path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    try:
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except ValueError:
        raise UserError(
            f"{name} is damaged or holds Python objects, which are unsafe to load. "
            "Save numbers of one shape, or text with .astype(str)."
        ) from None
    if not array.size:
        raise UserError(f"{name} is empty. Leave it out of the file, or fill it.")
    return array


def _inputs(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "buif":
        raise UserError(f"{name} holds {x.dtype}, not real numbers. For a table with text, use a CSV file.")
    if x.ndim == 2 or (x.ndim == 4 and x.shape[3] in CHANNELS):
        return x
    if x.ndim == 3:
        return x[..., None]
    if x.ndim == 4 and x.shape[1] in CHANNELS:
        return np.moveaxis(x, 1, 3)
    raise UserError(
        f"{name} has shape {x.shape}. Use (examples, features), (examples, height, width), "
        "or (examples, height, width, channels) with 1, 3 or 4 channels."
    )


def _labels(y: np.ndarray, name: str) -> tuple[list[str], dict[str, ClassValue]]:
    """Each example's label, and the number or boolean behind each label."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "buifUS":
        raise UserError(
            f"{name} has shape {y.shape} and is not one-hot. Give each example exactly one label, or use a table."
        )
    dtype = y.dtype
    if y.dtype.kind == "f":
        if not (np.abs(y) < 1e18).all():
            raise UserError(f"{name} holds NaN or infinity. Remove those examples, or give them a target.")
        y = y.astype(np.int64) if (y == np.rint(y)).all() else y
    labels, which = np.unique(y, return_inverse=True)
    names = [label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label) for label in labels]
    if not all(name.strip() for name in names):
        raise UserError(f"{name} has empty labels. Remove those examples, or label them.")
    values = {} if dtype.kind in "US" else dict(zip(names, labels.astype(dtype).tolist(), strict=True))
    return [names[index] for index in which], values
