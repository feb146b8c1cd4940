"""The findings that hold for any kind of data: copies, conflicting labels and the number of folds."""

import numpy as np

from steadfit.data.examples import LEFT_OUT, Examples
from steadfit.schema.processed import Finding

LARGE_LOSS = 0.05  # of the rows
SEARCH_LIMITS = "Other copies may be in two splits, if they were changed much. `group` keeps such examples together."


def _sets_of_copies(examples: Examples) -> list[list[int]]:
    copies = examples.rows.get("reported_copies", examples.rows["copies"]).to_numpy()
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.bincount(copies)[copies] > 1).tolist():
        sets.setdefault(copies[row], []).append(row)
    return list(sets.values())


def conflicting_copies(examples: Examples) -> list[list[int]]:
    """The rows of each set of copies that has several labels."""
    if examples.form == "numbers":  # two measurements of one thing differ as a matter of course
        return []
    labels = examples.rows["target"].to_numpy()
    return [rows for rows in _sets_of_copies(examples) if len({labels[row] for row in rows}) > 1]


def audit_copies(examples: Examples, folds: np.ndarray) -> list[Finding]:
    sets, names, labels = _sets_of_copies(examples), examples.rows["name"].tolist(), examples.rows["target"].tolist()

    def listed(sets: list[list[int]]) -> list[str]:
        return [" = ".join(f"{names[row]} ({labels[row]})" for row in rows) for rows in sets]

    findings = []
    if sets:
        message = f"Sets of copies found: {len(sets):,}, with {sum(map(len, sets)):,} examples. "
        straddling = sum(any(len(set(split[rows]) - {LEFT_OUT}) > 1 for split in folds) for rows in sets)
        message += (
            f"The official splits share {straddling:,} of the sets, and are kept whole so that scores stay comparable."
            if straddling
            else "Each of these sets stays in one split."
        )
        message += f" {SEARCH_LIMITS}"
        findings.append(Finding(kind="duplicates", level="note", message=message, items=listed(sets)))
    if conflicts := conflicting_copies(examples):
        message = f"Sets of copies whose labels conflict: {len(conflicts):,}. Check which label is right."
        finding = Finding(kind="conflicting_labels", level="warning", message=message, items=listed(conflicts))
        # If the copies were one example labelled by several people, some of their labels would agree.
        all_differ = [rows for rows in sets if len({labels[row] for row in rows}) == len(rows)]
        if len(all_differ) > max(10, 0.9 * len(sets)) and examples.form == "classes":
            message = (
                f"{len(all_differ):,} examples stand in several rows, each with another label. That looks like a row "
                "for each label of an example. As classes, all but one of those count as mistakes."
            )
            finding = finding.model_copy(update={"message": message, "fix": "task: multilabel", "beside_scores": True})
        findings.append(finding)
    if left_out := [names[row] for row in np.flatnonzero((folds == LEFT_OUT).any(axis=0))]:
        has_named_groups = "group" in examples.rows and not examples.automatic_groups
        shared = "a copy or a member of their group" if has_named_groups else "a copy"
        message = (
            f"Examples left out of training or validation because a later split holds {shared}: {len(left_out):,}. "
            "They would have made the scores too high."
        )
        findings.append(
            Finding(
                kind="shared_between_splits",
                level="warning",
                message=message,
                items=left_out,
                rows_left_out=len(left_out),
            )
        )
    return findings


def flag_large_losses(findings: list[Finding], rows: int) -> list[Finding]:
    """Puts beside the scores each finding that has left out many of the source's `rows`."""

    def flagged(finding: Finding) -> Finding:
        message = f"{finding.message} That is {finding.rows_left_out / rows:.0%} of all, and no score covers them."
        return finding.model_copy(update={"message": message, "level": "warning", "beside_scores": True})

    return [flagged(finding) if finding.rows_left_out > LARGE_LOSS * rows else finding for finding in findings]


def audit_fold_count(wanted: int, used: int) -> list[Finding]:
    if used == wanted:
        return []
    message = (
        f"Used {'one split' if used == 1 else f'{used} folds'}. There are too few groups or examples for each of "
        f"{wanted} folds to have enough to train on, validate and test."
    )
    return [Finding(kind="fewer_folds", level="note", message=message)]


def audit_unlabelled(usable: np.ndarray) -> list[Finding]:
    """`usable` says which folds may learn from each unlabelled example."""
    if not usable.size:
        return []
    message = f"A run with a `teacher` also learns from the unlabelled examples: {usable.shape[1]:,}."
    if tied := np.count_nonzero(~usable.all(axis=0)):
        message += f" Of those, {tied:,} are left out wherever a copy or a member of their group is held out."
    return [Finding(kind="unlabelled_examples", level="note", message=message)]
