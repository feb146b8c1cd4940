"""`steadfit figures` writes files that LaTeX compiles, whatever the names, with the report's numbers."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from projects import contents, prepare, training_alone

from steadfit.commands.figures.command import figures
from steadfit.errors import UserError
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.numbers import RMSE
from steadfit.report import latex
from steadfit.report.comparison_charts import scale_for
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.statistics.intervals import Interval

COLUMN, CLASS = r"=\input{x} 50% $a_b^2$ & #~", "[é] 猫 --<b>"
RUN = {"dataset": "d", "recipe": "iris-8", "seeds": [0, 1], "epochs": 3, "accelerator": "cpu"}
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    shutil.copytree(Path(__file__).parents[1] / "conf", folder / "conf")
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(120, 2)).round(3), columns=["a", COLUMN])
    frame = frame.assign(y=np.where(frame.a > 0, CLASS, "no"), price=(frame.a + random.normal(size=120)).round(3))
    frame.assign(side=random.choice(["*l", "r"], 120)).to_csv(folder / "table.csv", index=False)
    table = {"source": "table.csv", "split": {"test": 0.3}}
    datasets = {"d": table | {"target": "y", "subgroups": ["side"]}, "n_2": table | {"target": "price"}}
    factors = {"optimizer.lr": [0.01, 0.1, 1e30], "ignore": [[], [COLUMN]]}
    runs = {"the_grid": RUN | {"optimizer": "sgd", "grid": factors}, "linear": {"dataset": "d", "recipe": "logistic"}}
    runs |= {"price": {"dataset": "n_2", "recipe": "logistic"}}
    with (
        contextlib.chdir(folder),
        training_alone(),
        mock.patch("steadfit.stages.train.grid.log_run"),
        mock.patch("steadfit.stages.evaluate.stage.run_page", return_value=""),
        mock.patch.dict("os.environ", OMP_NUM_THREADS="2"),
    ):
        prepare(datasets, runs)
        for run in runs:
            train(run)
            evaluate(run)
        compare()
        figures(Path("paper"))
    return folder


def compiled(folder, name):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "-draftmode", name]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-1500:]
    return (folder / name).with_suffix(".log").read_text(errors="replace")


@pytest.mark.slow
@needs_latex
def test_every_table_and_chart_compiles(project, tmp_path):
    log = compiled(shutil.copytree(project / "paper", tmp_path / "paper"), "all.tex").replace("\n", "")
    written = contents(project / "paper", "*/*/*")
    assert {"runs/the_grid/effects.pdf", "runs/price/errors.pdf", "runs/linear/subgroups.tex"} <= written.keys()
    for name, content in written.items():
        stem, suffix = name.rsplit(".", 1)
        if suffix in ("tex", "pdf"):
            assert name in log and f"{stem}.{'csv' if suffix == 'tex' else 'svg'}" in written
        assert suffix != "pdf" or b"/Type3" not in content


@pytest.mark.slow
def test_the_tables_have_the_reports_numbers_and_names_stay_text(project):
    paper = project / "paper"
    scores = pd.read_csv(paper / "datasets/d/scores.csv", index_col="run")
    reported = json.loads((project / "reports/comparison.json").read_bytes())["d"]["scores"]["the_grid"]
    seeds = json.loads((project / "reports/runs/the_grid/seeds.json").read_bytes())["seeds"].values()
    by_seed = [seed["test"]["accuracy"] for seed in seeds]
    row = scores.loc["the_grid"]
    assert [row.test, row.low, row.high] == pytest.approx([reported[key] for key in ("test", "low", "high")])
    assert (row.deviation, row.recipe) == (pytest.approx(np.std(by_seed, ddof=1)), "iris-8")
    shown = rf"{100 * row.test:.2f}\% $\pm$ {100 * row.deviation:.2f}"
    assert shown in (paper / "datasets/d/scores.tex").read_text(encoding="utf-8")

    curves = pd.read_csv(paper / "runs/the_grid/curves.csv").groupby("step").val_loss
    assert curves.size().tolist() == [2] * 3
    assert curves.mean().tolist() == pytest.approx(pd.read_csv(project / "reports/runs/the_grid/curves.csv").val_loss)
    assert len(pd.read_csv(paper / "runs/the_grid/grid-curves.csv")) == 4 * 2 * 3
    assert f"'{COLUMN}" in pd.read_csv(paper / "runs/linear/importance.csv").column.tolist()
    assert COLUMN in [*ElementTree.parse(paper / "runs/linear/importance.svg").getroot().itertext()]


@pytest.mark.slow
def test_an_edited_file_is_never_replaced(project, monkeypatch):
    monkeypatch.chdir(project)
    Path("edited").mkdir()
    Path("edited/all.tex").write_text("mine")
    with pytest.raises(UserError, match="has been edited"):
        figures(Path("edited"))
    assert contents(Path("edited")) == {"all.tex": b"mine"}


@needs_latex
def test_latex_takes_any_sign_as_text(tmp_path):
    signs = [*map(chr, range(1, 0x250)), *"猫😀\u202e\ud800’“…", r"\end{tabular}", "a\n\nb", "^^5cundefined"]
    for start in range(0, len(signs), 50):
        rows = [{"Name": sign, "Twice": 2 * sign} for sign in signs[start : start + 50]]
        (tmp_path / f"{start}.tex").write_text(latex.table(rows, 1), encoding="utf-8")
    (tmp_path / "all.tex").write_text(latex.document([path.name for path in tmp_path.iterdir()]))
    assert "Missing character" not in compiled(tmp_path, "all.tex")


@pytest.mark.parametrize(
    ("metric", "guessing", "scores", "shown"),
    [
        (ACCURACY, 0.1, [0.98, 0.97, 0.11, 0.3], [0.98, 0.97]),
        (ACCURACY, 0.1, [0.99, 0.985, 0.87], [0.99, 0.985, 0.87]),
        (ACCURACY, 0.73, [0.75, 0.735], [0.75, 0.735]),
        (ACCURACY, 0.5, [0.45, 0.44], [0.45, 0.44]),
        (RMSE, 10, [3, 3.5, 4e6], [3, 3.5]),
    ],
)
def test_only_a_failure_is_left_off_a_charts_scale(metric, guessing, scores, shown):
    intervals = [Interval(score, score - 0.005, score + 0.005) for score in scores]
    scale = scale_for(metric, guessing, intervals)
    assert [interval.value for interval in intervals if scale.holds(interval)] == shown
