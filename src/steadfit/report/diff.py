"""What changed between two revisions, as Markdown for a pull request."""

from dataclasses import dataclass
from typing import Any

from steadfit.metrics import Metric
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Row
from steadfit.report.summary import code, escape, markdown_table
from steadfit.report.wording import count, difference_cells, gap_sentence
from steadfit.schema.grid import as_written
from steadfit.statistics.intervals import Scored
from steadfit.statistics.verdicts import Difference

LISTED = 8  # changed settings of one run


@dataclass(frozen=True)
class RunChange:
    manifest: Manifest  # of the later model
    metric: Metric
    before: Scored  # on the test examples that both held out
    after: Scored
    settings: list[tuple[str, Any, Any]]  # each with its later value, and its earlier one
    data_changed: bool
    tested: tuple[int, int]  # how many test examples each has in all
    shared: int  # how many of those both held out
    same: str = ""  # "answers" or "probabilities", if the two gave the same
    difference: Difference | None = None  # if they did not


def markdown(
    before: str,
    after: str,
    changes: dict[str, RunChange],
    skipped: dict[str, str],
    removed: list[str],
    added: list[str],
) -> str:
    blocks = [f"## From {code(before)} to {code(after)}"]
    blocks.append(markdown_table([_row(run, change) for run, change in changes.items()]))
    items = [_item(run, change) for run, change in changes.items() if change.difference or change.settings]
    items += [f"**{escape(run)}** has no verdict. {escape(reason)}" for run, reason in skipped.items()]
    for revision, runs in ((before, removed), (after, added)):
        if runs:
            items.append(f"Only in {code(revision)}: {escape(', '.join(runs))}.")
    blocks.append("\n".join(f"- {item}" for item in items))
    blocks.append(
        "Scores are means over the seeds, on the same test examples. The chance of any false verdict here is at most "
        "one in twenty. “Unclear” does not mean equal."
    )
    return "\n\n".join(filter(None, blocks))


def _row(run: str, change: RunChange) -> Row:
    metric = change.metric
    return {
        "Run": run,
        "Metric": metric.title + (" (lower is better)" if metric.direction < 0 else ""),
        "Examples": f"{change.shared:,}",
        "Before": metric.show(change.before.by_seed.mean()),
        "After": metric.show(change.after.by_seed.mean()),
        **difference_cells(metric, change.difference, f"same {change.same}"),
    }


def _item(run: str, change: RunChange) -> str:
    if change.difference:
        sentences = [escape(gap_sentence(change.metric, change.manifest, change.difference, run, "before")) + "."]
    else:
        sentences = [f"{escape(run)} gives the same {change.same} as before."]
    if change.settings:
        listed = [
            f"{code(key)} from {code(as_written(old))} to {code(as_written(new))}" for key, new, old in change.settings
        ]
        more = [count(len(listed) - LISTED, "more setting")] if len(listed) > LISTED else []
        sentences.append(f"Changed: {'; '.join(listed[:LISTED] + more)}.")
    if change.shared < max(change.tested):
        sentences.append(
            f"**The data changed,** so both scores are on the {change.shared:,} test examples that both held out, "
            f"of {change.tested[0]:,} before and {change.tested[1]:,} after."
        )
    elif change.data_changed:
        sentences.append("The data changed, but both held out the same test examples.")
    elif not change.settings:
        sentences.append("Its settings and data are the same, so the code, a library or the machine has changed.")
    if change.difference and 1 in (len(change.before.by_seed), len(change.after.by_seed)) and change.manifest.is_random:
        sentences.append("With one seed, the luck of seeds was not measured.")
    return " ".join(sentences)
