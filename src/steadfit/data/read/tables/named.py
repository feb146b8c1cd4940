"""Finds the columns that a dataset's settings name."""

from typing import NamedTuple

from steadfit.data.read.tables.table import Table
from steadfit.errors import SettingError, UserError, suggest
from steadfit.inputs.table.names import name_words
from steadfit.schema.base import as_list
from steadfit.schema.dataset import ColumnType, DatasetSettings

TARGET_WORDS = ["label", "class", "target", "category", "diagnosis", "dx", "species", "breed", "labels", "y"]
TARGET_WORDS += ["choice", "choices"]  # as Label Studio calls it


class NamedColumns(NamedTuple):
    """The columns that each setting names, as the table spells them."""

    targets: list[str]  # several are a yes/no column for each label
    ignore: list[str]
    keep: list[str]
    group: str | None
    types: dict[str, ColumnType]
    by: list[str]  # `split.by`
    split: str | None  # `split.column`
    subgroups: list[str]
    weight: str | None = None


def likely_target(names: list[str]) -> str:
    """The column to offer as `target` in a message."""
    return next((name for word in TARGET_WORDS for name in names if word in name_words(name)), names[-1])


def named_columns(table: Table, settings: DatasetSettings) -> NamedColumns:
    listing = f"The columns are: {', '.join(table.cells)}."

    def find(key: str, name: str) -> str:
        (found,) = table.find([name])
        if found is None:
            hint = f"{suggest(name, table.cells, otherwise='')} {listing}".lstrip()
            raise UserError(f'{table.name} has no column "{name}". {hint}', key)
        return found

    def find_all(key: str, name: str) -> list[str]:
        """The name of a column of lists stands for all their places."""
        return table.places(name) or [find(key, name)]

    if settings.target is None:
        raise SettingError(f"needs `target`, the column to predict. {listing}")
    targets = [find("target", name) for name in settings.targets]
    ignore = [column for name in settings.ignore for column in find_all("ignore", name)]
    keep = [column for name in settings.keep for column in find_all("keep", name)]
    types = {column: kind for name, kind in settings.types.items() for column in find_all("types", name)}
    kind = types.get(targets[0])
    if kind not in (None, "category", "number", "tags"):
        raise SettingError(
            f'makes the target, "{targets[0]}", {kind}. It can be a category, a number or tags.', "types"
        )
    group = find("group", settings.group) if settings.group else None
    by = [find("split.by", name) for name in as_list(settings.split.by)]
    split = find("split.column", settings.split.column) if settings.split.column else None
    subgroups = [*dict.fromkeys(find("subgroups", name) for name in settings.subgroups)]
    weight = find("weight", settings.weight) if settings.weight else None
    if weight and weight in (*targets, *keep, group, split):
        raise SettingError(f'names "{weight}", which has another job. Copy the column, and name the copy.', "weight")
    for key, names in (("ignore", ignore), ("keep", keep), ("group", [group]), ("subgroups", subgroups)):
        if both := [name for name in targets if name in names]:
            raise SettingError(f'names the target, "{both[0]}". Remove it there.', key)
    # `init` lists an identifier in both `ignore` and `types`. If it is in `keep` too, the user added that, so it wins.
    ignore = [name for name in ignore if name not in keep or types.get(name) not in ("identifier", "person")]
    keep = [name for name in keep if name not in ignore]
    return NamedColumns(targets, ignore, keep, group, types, by, split, subgroups, weight)
