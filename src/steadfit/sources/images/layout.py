"""Reads each image's class, split and group from its path."""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import permutations

from steadfit.errors import SettingError, UserError
from steadfit.schema.processed import Finding, SplitName
from steadfit.sources.kinds import PLAIN_SPLIT_NAME, split_named

EXPECTED = "Use one subfolder for each class, such as cat/1.jpg, or train/cat/1.jpg and test/cat/2.jpg."

MASK = r"(?:masks?|seg|segmentation|segmented|gt|groundtruth|ground_truth)"
IMAGE = r"(?:images?|imgs?)"
UNLABELLED = re.compile(
    r"(?i)_?(?:(?:un|not)[_ -]?(?:labell?ed|sorted)|no[_ -]?labels?"
    r"|to[_ -]?(?:be[_ -]?)?(?:label|sort|predict)(?:l?ed)?)"
    r"(?:[_ -](?:images?|photos?|data|set))?"
)

Tree = dict[str, list[str]]  # from a folder that holds images to the names on the way down to it


@dataclass(frozen=True)
class Position:
    label: str
    split: SplitName | None
    depth: int  # how many folders of the path give the class and split. Deeper ones may be groups.


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def masks_among(names: list[str]) -> set[str]:
    """The segmentation masks: those whose path equals an image's but for words such as mask and image.

    So x_mask.png goes with x.png, and masks/x.png with images/x.png. A folder `mask` beside `no_mask` is a class.
    """

    def plain(name: str, words: str) -> str:
        path = re.sub(r"\.(?:png|jpe?g)(?=\.)", "", name.lower()).rpartition(".")[0]
        path = re.sub(rf"[_ .-](?:{words})(?:[_ -]\d)?$", "", path)
        return re.sub(rf"(?<![^/])(?:{words})(?:/|[_ -](?=[^/]+$))", "", path)

    marked = {name for name in names if re.search(MASK, name, re.I) and plain(name, MASK) != plain(name, "/")}
    originals = {plain(name, IMAGE) for name in names if name not in marked} if marked else set()
    bare = {own.rpartition("/")[2] for own in originals}
    masks = {name for name in marked if plain(name, f"{MASK}|{IMAGE}") in originals}
    return masks | {name for name in marked if name.lower().startswith("masks/") and plain(name, MASK) in bare}


def unlabelled_among(names: list[str]) -> set[str]:
    """The files in a folder such as unlabelled/ or to_predict/, unless it is one of two classes, such as sorted."""
    folders = {part.lower() for folder in {*map(folder_of, names)} for part in folder.split("/")}
    found = {own for own in folders if UNLABELLED.fullmatch(own)}
    found = {own for own in found if not (len(folders) == 2 and re.sub(r"^(?:un|not?)[_ -]?", "", own) in folders)}
    return {name for name in names if not found.isdisjoint(name.lower().split("/")[:-1])} if found else set()


def read_layout(folders: set[str]) -> tuple[dict[str, Position], list[Finding]]:
    """The position of each folder of images. One that belongs to no class has no entry."""
    tree: Tree = {folder: folder.split("/") for folder in sorted(folders) if folder}
    wrappers = []
    while len(tops := {parts[0] for parts in tree.values()}) == 1 and _is_wrapper(tree):
        wrappers.append(tops.pop())
        tree = {folder: parts[1:] for folder, parts in tree.items() if parts[1:]}
    positions = _positions(tree, len(wrappers))
    if not positions:
        raise UserError(f"no image is in a class folder. {EXPECTED}")
    positions, findings = _unify_spellings(positions)
    if wrappers:
        message = f"The source holds only the folder {'/'.join(wrappers)}, so the classes were read from inside it."
        findings.append(Finding(kind="wrapper_folder", level="note", message=message))
    return positions, findings


def _is_wrapper(tree: Tree) -> bool:
    """Whether the only top folder just encloses the dataset, as an unpacked archive's does."""
    return any(len(parts) > 1 and not split_named(parts[0], PLAIN_SPLIT_NAME) for parts in tree.values())


def _positions(tree: Tree, depth: int) -> dict[str, Position]:
    tops = {parts[0] for parts in tree.values()}
    nested = {parts[0] for parts in tree.values() if len(parts) > 1}
    splits = {top: split for top in tops if (split := split_named(top))}
    if any(splits.get(top) == "train" for top in nested) and (tops == set(splits) or len(set(splits.values())) > 1):
        if len(trains := sorted(top for top in nested if splits.get(top) == "train")) > 1:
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
    if unclear := sorted(
        top for top in splits if top in nested or split_named(top, PLAIN_SPLIT_NAME) in ("val", "test")
    ):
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


def path_groups(names: list[str], pattern: str) -> list[str]:
    """What the pattern's parentheses capture in each path, or else all that it matches."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise SettingError(
            f"is not a regular expression: {error}. "
            "For files such as cat/patient7_left.jpg, write: group: '(patient[0-9]+)'",
            "group",
        ) from None
    groups = []
    for name in names:
        match = search(name)
        group = match and ("/".join(filter(None, match.groups())) or match[0])
        if not group:
            raise UserError(
                f"the pattern {pattern} finds nothing in the path {name}. "
                "Change the pattern so that it matches every path, or rename that file.",
                "group",
            )
        groups.append(sys.intern(group))
    return groups


def suggest_groups(names: list[str], positions: dict[str, Position]) -> list[Finding]:
    """A hint where most images share a folder below their class with other images."""
    sizes: Counter[str] = Counter()
    subfolders, labels = set(), set()
    for folder, count in Counter(map(folder_of, names)).items():
        position = positions[folder]
        if below := folder.split("/")[position.depth :]:
            sizes[below[0]] += count
            subfolders.add((position.label, below[0]))
            labels.add(position.label)
    shared = sum(size for size in sizes.values() if size > 1)
    if 2 * shared < len(names) or len(subfolders) <= len(labels):
        return []
    depths = {position.depth for position in positions.values()}
    pattern = f"^{'[^/]+/' * depths.pop()}([^/]+)" if len(depths) == 1 else "([^/]+)/[^/]+$"
    message = (
        f"The images lie in {len(sizes):,} subfolders below their classes. If each is one patient, device or session, "
        "keep it on one side of the split, or the scores will be too high. If not, set `group: false`."
    )
    fix = f"group: '{pattern}'"
    return [Finding(kind="possible_groups", level="warning", message=message, items=sorted(sizes), fix=fix)]
