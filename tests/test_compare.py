import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from handmade import HOSTILE, held_out, make_comparison, make_run, make_store
from projects import long

from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.report import drawing
from steadfit.report.dataset_page import write_dataset_page
from steadfit.schema.processed import Finding
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate

LEAK = Finding(kind="leak", level="warning", message=f"{HOSTILE} leaks.", fix="ignore: [a`b]", beside_scores=True)
RUNS = ["poor", "good", "twin", "lone"]


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    with contextlib.chdir(folder), mock.patch("steadfit.stages.evaluate.stage.run_page", return_value=""):
        make_store("data", ["a", "b", "c"], 600, shares=[0.6, 0.3, 0.1], findings=[LEAK])
        make_store("spare", ["a", "b"], 10)
        make_run("poor", "data", seeds=range(5), noise=4)
        make_run("good", "data", seeds=range(5), class_weights="balanced")
        make_run("twin", "data", seeds=range(5))
        make_run("lone", "data", seeds=[0], noise=4)
        for run in RUNS:
            evaluate(run)
    return folder


@pytest.fixture(autouse=True)
def project(evaluated, tmp_path, monkeypatch):
    """Pictures take most of the time, and test_pages.py looks at them."""
    monkeypatch.setattr("steadfit.stages.evaluate.stage.run_page", lambda *_: "")
    monkeypatch.setattr(drawing.Chart, "url", "")
    monkeypatch.chdir(shutil.copytree(evaluated, tmp_path / "project"))


def comparison(runs, **options):
    make_comparison(data=runs, **options)
    compare()
    return json.loads(Path("reports/comparison.json").read_bytes())["data"]


def test_compare_can_leave_the_table_to_scores(monkeypatch, capsys):
    comparison(["good"])
    assert "Verdict" in capsys.readouterr().out
    monkeypatch.setenv("STEADFIT_NO_TABLE", "1")
    assert comparison(["twin"])["leader"] == "twin"
    assert capsys.readouterr().out == ""


def metrics_file(run):
    return Path("reports/runs", run, "metrics.json")


def set_validation(run, **scores):
    path = metrics_file(run).with_name("seeds.json")
    saved = json.loads(path.read_bytes())
    saved["metrics"]["val"] |= scores
    path.write_text(json.dumps(saved), encoding="utf-8")


@pytest.mark.parametrize("metric", ["accuracy", long("balanced_accuracy"), "macro_f1"])
def test_verdicts_and_differences(metric):
    set_validation("good", **{metric: 1.0})
    found = comparison(RUNS[:3], metric=metric, baselines={"twin": "poor"})
    test = {run: json.loads(metrics_file(run).read_bytes())["test"][metric] for run in RUNS}
    assert (found["metric"], found["leader"]) == (metric, "good")
    assert {run: gap["verdict"] for run, gap in found["others"].items()} == {"twin": "unclear", "poor": "worse"}
    assert found["others"]["poor"]["difference"] == pytest.approx(test["poor"] - test["good"])
    against = found["baselines"]["twin"]
    assert (against["baseline"], against["verdict"]) == ("poor", "better")
    assert against["difference"] == pytest.approx(test["twin"] - test["poor"])


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc", long("average_precision")])
def test_metrics_of_probabilities_pick_the_leader_and_get_verdicts(metric, capsys):
    for run, noise in (("poor", 4), ("good", 0.05)):
        make_run(run, "data", noise=noise, metric=metric)
        evaluate(run)
    found = comparison(["poor", "good"], metric=metric)
    gap, scores = found["others"]["poor"], found["scores"]
    assert (found["leader"], gap["verdict"], gap["difference"] > 0) == ("good", "worse", metric == "log_loss")
    assert (
        scores["good"]["low"] < json.loads(metrics_file("good").read_bytes())["test"][metric] < scores["good"]["high"]
    )
    assert f"poor is worse than good by {abs(gap['difference']):.4f} (95%" in capsys.readouterr().out


def test_the_terminal_says_when_the_test_examples_have_changed(capsys):
    comparison(["good"])
    comparison(["good", "poor"])
    assert "differ from those of the last report" not in capsys.readouterr().out
    store = Store(Path("data/processed/data"))
    store.write_description(store.info.model_copy(update={"test_hash": "others"}), store.audit)
    comparison(["good"])
    assert "the test examples of data differ from those of the last report" in capsys.readouterr().out


def test_the_test_split_never_picks_the_leader():
    set_validation("poor", accuracy=1.0)
    found = comparison(["good", "poor"])
    assert (found["leader"], found["others"]["good"]["verdict"]) == ("poor", "better")
    assert "poor leads on validation, but good did better" in Path("reports/summary.md").read_text("utf-8")


def test_validation_loss_breaks_a_tie():
    set_validation("good", accuracy=0.1 + 0.2, loss=0.5)
    set_validation("twin", accuracy=0.3, loss=0.4)
    assert comparison(["good", "twin"])["leader"] == "twin"


def test_groups_widen_the_interval_when_their_examples_fail_together():
    alone = comparison(["good"])["scores"]["good"]
    folder = Path("data/processed/data")
    wrong = np.load("reports/runs/good/predicted.npy")[0] != held_out(Store(folder), "test")[1]
    groups = np.tile(wrong.argsort(kind="stable").argsort() // 10, 3).astype(str)
    Store(folder).examples.assign(group=groups).to_parquet(folder / "examples.parquet")
    info = json.loads((folder / "dataset.json").read_bytes())
    (folder / "dataset.json").write_text(json.dumps(info | {"grouped": True}), encoding="utf-8")
    grouped = comparison(["good"])["scores"]["good"]
    assert grouped["high"] - grouped["low"] > 2.5 * (alone["high"] - alone["low"])


def test_the_summary_and_the_terminal_state_what_the_scores_rest_on(capsys):
    comparison(["good", "lone"])
    printed, summary = capsys.readouterr().out, Path("reports/summary.md").read_text("utf-8")
    assert printed.rstrip().endswith(str(Path("reports/index.html")))
    for text in (printed, summary):
        assert "lone is worse than good by" in text
        assert "seed variation was not measured for lone" in text
        assert "class weights" in text
    assert '\\<b\\>\\&"é leaks.' in summary and "`` ignore: [a`b] ``" in summary
    assert (
        f"Always answering `a` scores {np.mean(held_out(Store(Path('data/processed/data')), 'test')[1] == 0):.2%}"
        in summary
    )


def test_only_what_is_configured_is_reported():
    comparison(RUNS, spare=[])
    for dataset in ("data", "spare"):
        write_dataset_page(dataset)
    page = Path("reports/datasets/spare/index.html")
    written = page.read_bytes()
    page.write_bytes(written.replace(b"<main>", b"<main>My remark"))
    comparison(["good"])
    assert b"My remark" in page.read_bytes()
    page.write_bytes(written)
    shutil.copytree("reports/datasets/spare", "reports/datasets/mine")
    comparison(["good"])
    assert sorted(path.name for path in Path("reports/datasets").iterdir()) == ["data", "mine"]
    for name in ("index.html", "summary.md", "comparison.json"):
        assert "twin" not in Path("reports", name).read_text("utf-8")


@pytest.mark.slow
def test_a_second_process_without_torch_or_clock_times_writes_the_same_results():
    comparison(RUNS)
    write_dataset_page("data")
    files = [Path("reports", name) for name in ("summary.md", "comparison.json", "datasets/data/index.html")]
    before = [path.read_bytes() for path in files]
    shutil.rmtree("build/times")
    script = (
        "import sys; from steadfit.stages.compare.stage import compare; compare(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [path.read_bytes() for path in files] == before


def test_a_run_that_was_not_evaluated_is_named_and_hides_no_other():
    metrics_file("twin").with_name("predicted.npy").unlink()
    with pytest.raises(UserError, match="train and evaluate twin"):
        comparison(RUNS, baselines={"poor": "twin"})
    found = json.loads(Path("reports/comparison.json").read_bytes())["data"]
    assert (set(found["scores"]), found["baselines"]) == ({"poor", "good", "lone"}, {})
    for name in ("index.html", "summary.md"):
        assert "twin has no score" in Path("reports", name).read_text("utf-8")


def test_the_metrics_file_of_another_commit_is_not_mixed_with_this_models_scores():
    before = comparison(["good"])
    shutil.copy(metrics_file("poor"), metrics_file("good"))
    assert comparison(["good"]) == before
