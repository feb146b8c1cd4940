"""Writes each chart as SVG and PDF, and each table as LaTeX and CSV."""

from collections.abc import Iterator
from pathlib import Path

from steadfit import paths
from steadfit.commands.figures.contents import Items, of_dataset, of_run
from steadfit.commands.outputs import folder_outputs, print_warnings
from steadfit.commands.staleness import current_runs
from steadfit.errors import UserError
from steadfit.machine import Send, on_one_thread, run_all
from steadfit.report import latex
from steadfit.report.drawing import Chart
from steadfit.report.files import as_csv
from steadfit.report.wording import count
from steadfit.stages.compare.stage import rank_all

ALL = "all.tex"
EARLIER = ("datasets/*/*", "runs/*/*")  # unchanged outputs there are deleted, if this call does not write them


def figures(out: Path) -> None:
    folder_outputs(out, paths.PROCESSED, [ALL])  # so that a wrong --out is refused before any drawing
    comparisons, unfinished = rank_all(current_runs()[0])
    print_warnings(f"{run} is left out. {reason}" for run, reason in unfinished.items())
    folders = {}
    for comparison in comparisons:
        if comparison.results:
            folders[f"datasets/{comparison.dataset}"] = of_dataset(comparison)
            folders |= {f"runs/{result.run}": of_run(result, comparison) for result in comparison.results}
    if not folders:
        raise UserError("No run has a score yet. Run `dvc repro` first.")

    def draw(folder: str, _: Send) -> tuple[str, dict[str, bytes]]:
        return folder, {f"{folder}/{name}": content for name, content in _files(folders[folder])}

    drawn = dict(run_all(draw, folders, on_one_thread(len(folders)).workers, print))
    files = {name: content for folder in folders for name, content in drawn[folder].items()}
    shown = [name for name in files if name.endswith((".tex", ".pdf"))]
    files = {ALL: latex.document(shown).encode()} | files
    with folder_outputs(out, paths.PROCESSED, [*files], EARLIER).writing() as partials:
        for partial, content in zip(partials, files.values(), strict=True):
            partial.write_bytes(content)
    charts = sum(name.endswith(".pdf") for name in shown)
    print(f"Wrote {count(charts, 'chart')} and {count(len(shown) - charts, 'table')} to {out}. {ALL} shows them all.")


def _files(items: Items) -> Iterator[tuple[str, bytes]]:
    for name, item in items:
        if isinstance(item, Chart):
            yield from ((f"{name}.{suffix}", content) for suffix, content in item.for_print().items())
        else:
            yield f"{name}.csv", as_csv(item.data)
            if item.rows:
                yield f"{name}.tex", latex.table(item.rows, item.text_columns).encode()
