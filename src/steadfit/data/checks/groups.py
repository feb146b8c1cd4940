"""Chooses the group of a table, or of the images that a table lists: the rows that must stay in one split."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.checks.copies import Copies, main_text, threads
from steadfit.data.checks.dependence import Memorised, Sample, memorised_column
from steadfit.data.guess.columns import Guess, names_subject, rank_identifiers
from steadfit.data.read.tables import rows
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.table import Table
from steadfit.errors import setting_line
from steadfit.inputs.table.names import quoted
from steadfit.schema.processed import Finding
from steadfit.targets import join

IN_THREADS = 0.05  # of the rows. Fewer share a passage in any set of texts, and hardly move a score.
ONE_TARGET = 0.8  # of the target's variance


@dataclass(frozen=True)
class Groups:
    column: str | None = None
    names: list[str] | None = None  # of each row's group
    subject: str | None = None  # a column whose value, repeated or not, keeps a row in its split as data is added
    others: tuple[str, ...] = ()  # further identifiers that repeat
    is_automatic: bool = False
    memorised: Memorised | None = None  # a column that a model would learn by heart, whether or not it is the group
    threads: np.ndarray | None = None  # equal numbers for copies, and for texts that share a passage
    are_returning: bool = False  # a group's rows may be in several splits, since time or the user has decided those

    def are_people(self, guesses: dict[str, Guess]) -> bool:
        return self.column is not None and (guesses[self.column].role == "person" or names_subject(self.column))

    def under_splits(self, splits: Given | np.ndarray, units: np.ndarray, is_by_time: bool) -> "Groups":
        """Notes whether an automatic group returns in several splits, by time or by the source's `splits`."""
        in_several = splits is not None and bool(pd.Series(splits).groupby(units).nunique().max() > 1)
        return replace(self, are_returning=self.is_automatic and (is_by_time or in_several))

    @property
    def setting(self) -> str | Literal[False] | None:
        """The value of `group` that says the same, if there is one.

        Naming a returning group would leave its rows out of training, and `false` would turn a check off.
        """
        if name := self.column or self.subject:
            return None if self.are_returning else name
        return None if self.memorised or self.threads is not None else False

    def findings(self, is_by_time: bool) -> list[Finding]:
        findings = []
        if self.threads is not None:
            message = (
                "Texts that share a long passage, as a reply and the message that it quotes do, stay in one split: "
                f"{len(np.unique(self.threads)):,} groups. `group: false` turns this off."
            )
            findings.append(Finding(kind="threads", level="note", message=message))
        if self.column and self.names:
            findings.append(_returning(self.column, is_by_time) if self.are_returning else self._grouped())
        elif self.memorised and not is_by_time:
            name = self.memorised.name
            message = (
                f'{_learnt_by_heart(self.memorised)} The scores hold only for known values of "{name}". If the model '
                "must work on new ones, make it the group. If not, `group: false` ends this warning."
            )
            fix = setting_line("group", name)
            findings.append(
                Finding(kind="memorised", level="warning", message=message, items=[name], fix=fix, beside_scores=True)
            )
        elif self.others:
            message = (
                f"Rows with the same value of {quoted([*self.others])} may be in different splits, by `group: false`."
            )
            findings.append(Finding(kind="ungrouped", level="note", message=message, items=[*self.others]))
        return findings

    def _grouped(self) -> Finding:
        message = f'Rows with the same "{self.column}" stay in one split: {len({*(self.names or [])}):,} groups.'
        if self.memorised:
            message += f" It is no input. {_learnt_by_heart(self.memorised)} `group: false` turns this off."
        elif self.is_automatic:
            message += " It was chosen as an identifier that repeats; `group: false` turns this off."
        if self.others:
            message += f" `group` could also name {quoted([*self.others])}."
        items = [str(self.column)]
        return Finding(kind="groups", level="note", message=message, items=items, beside_scores=bool(self.memorised))


def _learnt_by_heart(column: Memorised) -> str:
    return (
        f"A quick model explains {max(0, column.known):.0%} of the target where it knows other rows with the same "
        f'"{column.name}", and {max(0, column.unseen):.0%} where it knows none.'
    )


def _returning(name: str, is_by_time: bool) -> Finding:
    """The finding for an automatic group, where time or the user has decided the splits."""
    message = (
        f'Rows with the same "{name}" may be in different splits, so the scores hold for a mix of known and new ones. '
        "To score only new ones, name it in `group`. That leaves their other rows out of training."
    )
    finding = Finding(
        kind="returning_groups", level="note", message=message, items=[name], fix=setting_line("group", name)
    )
    return finding if is_by_time else finding.model_copy(update={"level": "warning", "beside_scores": True})


def choose_group(
    table: Table,
    guesses: dict[str, Guess],
    named: str | None,
    is_automatic: bool,
    content: np.ndarray,
    copies: np.ndarray,
    strata: np.ndarray,
) -> Groups:
    """The column that is `named`, or else, if the choice is automatic, the best identifier that repeats."""
    if named:
        return Groups(named, rows.read_groups(table, named, content), subject=named, is_automatic=is_automatic)
    repeated, subjects = rank_identifiers(table, guesses, content, copies, strata)
    if not is_automatic:
        return Groups(others=tuple(repeated))
    column, subject = next(iter(repeated), None), next(iter(subjects), None)
    names = rows.read_groups(table, column, content) if column else None
    return Groups(column, names, subject, tuple(repeated[1:]), is_automatic=True)


def with_measured_groups(
    groups: Groups, table: Table, guesses: dict[str, Guess], copies: Copies, sample: Sample
) -> Groups:
    """Adds what only a table's inputs can show: a column that a model would memorise, and threads of texts."""
    if not (groups.column or groups.is_automatic):  # `group: false`
        return groups
    if groups.names is None:
        candidates = [name for name in sample.frame if guesses[name].is_whole or guesses[name].is_strings]
        groups = replace(groups, memorised=memorised_column(sample, candidates))
    elif len(set(groups.names)) == len(groups.names):
        groups = replace(groups, names=None)
    texts = main_text(table, guesses)
    if texts is None or copies.similar is None:
        return groups
    found = join(threads(texts), copies.together)
    near_copies = pd.Series(join(copies.similar, copies.together))
    if (near_copies.groupby(found).transform("nunique") > 1).mean() < IN_THREADS:
        return groups
    return replace(groups, threads=found, names=groups.names or [f"thread {number}" for number in found])


def is_case_code(column: Memorised, cells: pd.Series, strata: np.ndarray) -> bool:
    """Whether each value is one case that was measured again, so that a model would know it even without the column.

    Words, such as towns, are likely to come again in new rows. So are codes whose rows differ, such as postcodes.
    """
    values = cells.drop_duplicates()
    are_codes = len(values) > 2 * strata.max() + 2 and values.str.contains(r"\d").mean() > 0.9
    return are_codes and column.is_recognised and column.alone > ONE_TARGET
