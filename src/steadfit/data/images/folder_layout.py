"""Reads each image's class and split from the folders above it."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace

from steadfit.errors import UserError
from steadfit.schema.processed import Finding, SplitName

SPLIT_NAME = r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
DECORATED = rf"(?:.*[_ -])?{SPLIT_NAME}(?:set|data|images|\d+|[_ -].*)?"  # seg_train, test_set, val2017
EXPECTED = "Use one subfolder for each class, such as cat/1.jpg, or train/cat/1.jpg and test/cat/2.jpg."

Tree = dict[str, list[str]]  # from a folder that holds images to the names on the way down to it


@dataclass(frozen=True)
class Position:
    label: str
    split: SplitName | None
    depth: int  # how many folders it takes to say both. Any further ones are the user's own.


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def read_layout(folders: set[str], place: str) -> tuple[dict[str, Position], list[Finding]]:
    """The position of each folder of images. One that belongs to no class has no entry."""
    tree: Tree = {folder: folder.split("/") for folder in sorted(folders) if folder}
    wrappers = []
    while len(tops := {parts[0] for parts in tree.values()}) == 1 and _is_wrapper(tree):
        wrappers.append(tops.pop())
        tree = {folder: parts[1:] for folder, parts in tree.items() if parts[1:]}
    positions = _positions(tree, len(wrappers), place)
    if not positions:
        raise UserError(f"{place}: no image is in a class folder. {EXPECTED}")
    positions, findings = _unify_spellings(positions)
    if wrappers:
        message = f"The source holds only the folder {'/'.join(wrappers)}, so the classes were read from inside it."
        findings.append(Finding(kind="wrapper_folder", level="note", message=message))
    return positions, findings


def _split(name: str, pattern: str = SPLIT_NAME) -> SplitName | None:
    match = re.fullmatch(pattern, name.strip(), re.IGNORECASE)
    return match.lastgroup if match else None  # type: ignore[return-value]


def _is_wrapper(tree: Tree) -> bool:
    return any(len(parts) > 1 and not _split(parts[0]) for parts in tree.values())


def _positions(tree: Tree, depth: int, place: str) -> dict[str, Position]:
    tops = {parts[0] for parts in tree.values()}
    nested = {parts[0] for parts in tree.values() if len(parts) > 1}
    splits = {top: split for top in tops if (split := _split(top, DECORATED))}
    if any(splits.get(top) == "train" for top in nested) and (tops == set(splits) or len(set(splits.values())) > 1):
        if len(trains := sorted(top for top in nested if splits.get(top) == "train")) > 1:
            raise UserError(
                f"{place}: {trains[0]} and {trains[1]} are both named like the training split. "
                "Merge them or, if they are classes, rename them."
            )
        positions = {}
        for folder, (top, *below) in tree.items():
            doubled = below[:1] == [top] and len(below) > 1  # train/train/cat, as some archives unpack
            if top in splits and below:
                positions[folder] = Position(below[doubled], splits[top], depth + 2 + doubled)
        return positions
    # A lone folder of images called `train` is a class: the vehicle.
    if unclear := sorted(top for top in splits if top in nested or _split(top) in ("val", "test")):
        raise UserError(
            f"{place}: the folder {unclear[-1]} is named like a split, but the source is not laid out in splits "
            f"with class folders in each. {EXPECTED} If {unclear[-1]} is a class, rename it."
        )
    inner = {folder: _split(parts[1]) for folder, parts in tree.items() if len(parts) > 1}
    if "train" in inner.values() and len(set(inner.values()) - {None}) > 1:  # cat/train, cat/test
        return {folder: Position(tree[folder][0], split, depth + 2) for folder, split in inner.items() if split}
    return {folder: Position(parts[0], None, depth + 1) for folder, parts in tree.items()}


def _unify_spellings(positions: dict[str, Position]) -> tuple[dict[str, Position], list[Finding]]:
    """train/Cat and test/cat are one class. Side by side in one split, `A` and `a` are two."""
    composed = {at.label: unicodedata.normalize("NFC", at.label) for at in positions.values()}
    spellings: dict[str, dict[SplitName | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for at in positions.values():
        spellings[composed[at.label].casefold().strip()][at.split].add(composed[at.label])
    chosen = {}
    for label, spelling in composed.items():
        by_split = spellings[spelling.casefold().strip()]
        alike = all(len(found) == 1 for found in by_split.values())
        chosen[label] = min(by_split.get("train") or set().union(*by_split.values())) if alike else spelling
    unified = {folder: replace(at, label=chosen[at.label]) for folder, at in positions.items()}
    merged = sorted(f"{label} → {chosen[label]}" for label in chosen if chosen[label] != composed[label])
    message = "Some class folders are spelt differently between splits, and were read as the same class."
    return unified, [Finding(kind="class_spellings", level="note", message=message, items=merged)] if merged else []
