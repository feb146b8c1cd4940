"""Catalogs files whose folders give their classes and splits, as in train/cat/1.jpg or spam/1.txt."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Literal

import pandas as pd

from steadfit.data.read.catalog import Catalog, path_groups
from steadfit.data.read.kinds import PLAIN_SPLIT_NAME, split_named
from steadfit.data.read.new import LabelReader
from steadfit.errors import UserError
from steadfit.schema.processed import Finding, SplitName

EXPECTED = "Use one subfolder for each class, such as cat/1.jpg, or train/cat/1.jpg and test/cat/2.jpg."

UNLABELLED = re.compile(
    r"(?i)_?(?:(?:un|not)[_ -]?(?:labell?ed|sorted)|no[_ -]?labels?"
    r"|to[_ -]?(?:be[_ -]?)?(?:label|sort|predict)(?:l?ed)?)"
    r"(?:[_ -](?:images?|photos?|data|set))?"
)

Tree = dict[str, list[str]]  # from a folder that holds files to the names on the way down to it


@dataclass(frozen=True)
class Position:
    label: str
    split: SplitName | None
    depth: int  # how many folders of the path give the class and split. Deeper ones may be groups.


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def catalog_folders(
    paths: list[str], group: str | Literal[False] | None = False, masks: Collection[str] = ()
) -> Catalog:
    """`group` is the dataset's setting. With None, the findings suggest a pattern if the folders call for one."""
    to_predict = _unlabelled_among(paths)
    candidates = sorted(set(paths).difference(masks, to_predict))
    positions, findings = _read_layout({*map(folder_of, candidates)})
    placed = {path: positions[folder_of(path)] for path in candidates if folder_of(path) in positions}
    splits = [position.split for position in placed.values()]
    if group is None:
        findings += _suggest_groups([*placed], positions)
    unlabelled = [path for path in candidates if path not in placed]
    return Catalog(
        paths=[*placed],
        targets=pd.Categorical([position.label for position in placed.values()]),
        splits=splits if any(splits) else None,
        groups=path_groups([*placed], group) if group else None,
        findings=findings,
        problems={"masks": [*masks], "to_predict": [*to_predict], "unlabelled": unlabelled},
    )


def catalog_new_folders(source: Path, paths: list[str], labels: LabelReader) -> Catalog:
    """For a trained model: the class folders are the highest level that has one of its classes, or else `source`."""
    if labels.known is None:
        raise UserError(f"{source} has no table that names each image and its target. Add one.")
    names, source_name = _folder_names(paths), source.resolve().name
    known = labels.known([source_name, *names])
    if source_name in known and names.isdisjoint(known):
        return Catalog(paths, [source_name] * len(paths))
    tree = {folder: folder.split("/") for folder in {*map(folder_of, paths)}}
    if list(tree) == [""]:
        raise UserError(
            f"No image in {source} is in a class folder. {EXPECTED} "
            "If a table in it has the classes, name their column with --target."
        )
    levels = [
        (bool(split_named(part)), depth)  # `train` may be a class, or a split that holds the classes
        for parts in tree.values()
        for depth, part in enumerate(parts)
        if part in known
    ]
    _, depth = min(levels, default=(False, 0))
    classes = {folder: parts[depth] if depth < len(parts) else "" for folder, parts in tree.items()}
    unlabelled = {path for path in _unlabelled_among(paths) if classes[folder_of(path)] not in known}
    return Catalog(paths, ["" if path in unlabelled else classes[folder_of(path)] for path in paths])


def _folder_names(paths: list[str]) -> set[str]:
    return {part for folder in {*map(folder_of, paths)} for part in folder.split("/")}


def _unlabelled_among(paths: list[str]) -> set[str]:
    """The files in a folder such as unlabelled/ or to_predict/. Alone beside sorted/, unsorted/ is a class."""
    names = {name.lower() for name in _folder_names(paths)}
    found = {name for name in names if UNLABELLED.fullmatch(name)}
    if len(names) == 2:
        found = {name for name in found if re.sub(r"^(?:un|not?)[_ -]?", "", name) not in names}
    return {path for path in paths if not found.isdisjoint(path.lower().split("/")[:-1])} if found else set()


def _read_layout(folders: set[str]) -> tuple[dict[str, Position], list[Finding]]:
    """The position of each folder. One that belongs to no class has no entry."""
    tree: Tree = {folder: folder.split("/") for folder in sorted(folders) if folder}
    wrappers = []
    while wrapper := _wrapper(tree):
        wrappers.append(wrapper)
        tree = {folder: parts[1:] for folder, parts in tree.items() if parts[1:]}
    positions = _positions(tree, len(wrappers))
    if not positions:
        raise UserError(f"no image is in a class folder. {EXPECTED}")
    positions, findings = _unify_spellings(positions)
    if wrappers:
        message = f"The source holds only the folder {'/'.join(wrappers)}, so the classes were read from inside it."
        findings.append(Finding(kind="wrapper_folder", level="note", message=message))
    return positions, findings


def _wrapper(tree: Tree) -> str | None:
    """The only top folder, if it just encloses the dataset, as an unpacked archive's does."""
    tops = {parts[0] for parts in tree.values()}
    if len(tops) != 1 or all(len(parts) == 1 for parts in tree.values()):
        return None
    (top,) = tops
    return None if split_named(top, PLAIN_SPLIT_NAME) else top


def _positions(tree: Tree, depth: int) -> dict[str, Position]:
    tops = {parts[0] for parts in tree.values()}
    nested = {parts[0] for parts in tree.values() if len(parts) > 1}
    splits = {top: split_named(top) for top in tops if split_named(top)}
    trains = sorted(top for top in nested if splits.get(top) == "train")
    if trains and (tops == set(splits) or len(set(splits.values())) > 1):
        if len(trains) > 1:
            raise UserError(
                f"{trains[0]} and {trains[1]} are both named like the training split. "
                "Merge them or, if they are classes, rename them."
            )
        positions = {}
        for folder, (top, *below) in tree.items():
            doubled = below[:1] == [top] and len(below) > 1  # train/train/cat, as some archives unpack
            if top in splits and below:
                positions[folder] = Position(below[doubled], splits[top], depth + 2 + doubled)
        return positions
    # A lone folder of images called `train` is a class: the vehicle.
    unclear = [top for top in sorted(splits) if top in nested or split_named(top, PLAIN_SPLIT_NAME) in ("val", "test")]
    if unclear:
        raise UserError(
            f"the folder {unclear[-1]} is named like a split, but the source is not laid out in splits "
            f"with class folders in each. {EXPECTED} If {unclear[-1]} is a class, rename it."
        )
    # train_images/ beside test_images/ are no classes, though train/ beside test_tube/ may be.
    kinds = {top: re.sub(PLAIN_SPLIT_NAME, "", top.lower()) for top in sorted(splits)}
    for one, other in permutations(kinds, 2):
        if splits[one] == "train" != splits[other] and (kinds[one] == kinds[other] or tops == set(splits)):
            raise UserError(
                f"the folders {one} and {other} are named like splits, but hold no class folders. {EXPECTED} "
                "Or put a table of file names and classes in the source, and add: labels: train.csv, target: label"
            )
    inner = {folder: split_named(parts[1], PLAIN_SPLIT_NAME) for folder, parts in tree.items() if len(parts) > 1}
    if "train" in inner.values() and len(set(inner.values()) - {None}) > 1:  # cat/train, cat/test
        return {folder: Position(tree[folder][0], split, depth + 2) for folder, split in inner.items() if split}
    return {folder: Position(parts[0], None, depth + 1) for folder, parts in tree.items()}


def _unify_spellings(positions: dict[str, Position]) -> tuple[dict[str, Position], list[Finding]]:
    """train/Cat and test/cat are one class. Side by side in one split, `A` and `a` are two."""
    composed = {position.label: unicodedata.normalize("NFC", position.label) for position in positions.values()}
    spellings: dict[str, dict[SplitName | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for position in positions.values():
        spellings[composed[position.label].casefold().strip()][position.split].add(composed[position.label])
    chosen = {}
    for label, spelling in composed.items():
        by_split = spellings[spelling.casefold().strip()]
        alike = all(len(found) == 1 for found in by_split.values())
        chosen[label] = min(by_split.get("train") or set().union(*by_split.values())) if alike else spelling
    unified = {folder: replace(position, label=chosen[position.label]) for folder, position in positions.items()}
    merged = sorted(f"{label} → {chosen[label]}" for label in chosen if chosen[label] != composed[label])
    message = "Some class folders are spelt differently between splits, and were read as the same class."
    return unified, [Finding(kind="class_spellings", level="note", message=message, items=merged)] if merged else []


def _suggest_groups(paths: list[str], positions: dict[str, Position]) -> list[Finding]:
    """A hint where most images share a folder below their class with other images."""
    sizes: Counter[str] = Counter()
    subfolders, labels = set(), set()
    for folder, count in Counter(map(folder_of, paths)).items():
        position = positions[folder]
        if below := folder.split("/")[position.depth :]:
            sizes[below[0]] += count
            subfolders.add((position.label, below[0]))
            labels.add(position.label)
    shared = sum(size for size in sizes.values() if size > 1)
    if 2 * shared < len(paths) or len(subfolders) <= len(labels):
        return []
    depths = {position.depth for position in positions.values()}
    pattern = f"^{'[^/]+/' * depths.pop()}([^/]+)" if len(depths) == 1 else "([^/]+)/[^/]+$"
    message = (
        f"The images lie in {len(sizes):,} subfolders below their classes. If each is one patient, device or session, "
        "keep it on one side of the split, or the scores will be too high. If not, set `group: false`."
    )
    fix = f"group: '{pattern}'"
    return [Finding(kind="possible_groups", level="warning", message=message, items=sorted(sizes), fix=fix)]
