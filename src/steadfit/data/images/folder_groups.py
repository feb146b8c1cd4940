"""Groups from file paths, such as one patient's scans."""

import re
import sys
from collections import Counter

from steadfit.errors import UserError
from steadfit.data.images.folder_layout import Position, folder_of
from steadfit.schema.processed import Finding


def path_groups(names: list[str], pattern: str, place: str) -> list[str]:
    """What the pattern's parentheses capture in each path, or else all that it matches."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UserError(
            f"{place}.group is not a regular expression: {error}. "
            "For files such as cat/patient7_left.jpg, write: group: '(patient[0-9]+)'"
        ) from None
    groups = []
    for name in names:
        match = search(name)
        group = match and ("/".join(filter(None, match.groups())) or match[0])
        if not group:
            raise UserError(
                f"{place}.group: the pattern {pattern} finds nothing in the path {name}. "
                "Change the pattern so that it matches every path, or rename that file."
            )
        groups.append(sys.intern(group))
    return groups


def suggest_groups(names: list[str], positions: dict[str, Position]) -> list[Finding]:
    """A hint where most images share a folder below their class with other images."""
    sizes: Counter[str] = Counter()
    subfolders, labels = set(), set()
    for folder, count in Counter(map(folder_of, names)).items():
        at = positions[folder]
        if below := folder.split("/")[at.depth :]:
            sizes[below[0]] += count
            subfolders.add((at.label, below[0]))
            labels.add(at.label)
    shared = sum(size for size in sizes.values() if size > 1)
    if 2 * shared < len(names) or len(subfolders) <= len(labels):
        return []
    depths = {at.depth for at in positions.values()}
    pattern = f"^{'[^/]+/' * depths.pop()}([^/]+)" if len(depths) == 1 else "([^/]+)/[^/]+$"
    message = (
        f"The images lie in {len(sizes):,} subfolders below their classes. If each is one patient, device or session, "
        "keep it on one side of the split, or the scores will be too high. If not, set `group: false`."
    )
    fix = f"group: '{pattern}'"
    return [Finding(kind="possible_groups", level="warning", message=message, items=sorted(sizes), fix=fix)]
