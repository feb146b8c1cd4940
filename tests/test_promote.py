"""Two models on the same examples: `score --against`, `promote`, and what a renaming leaves alone."""

import json
import re
import shutil
import sys
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from projects import ONE_SPLIT, Project, long, mlflow_client, prepare, rebuild_store, runs_named, write_params
from scipy.stats import binomtest

import steadfit
from steadfit import paths
from steadfit.commands.promote import Margin, promote
from steadfit.commands.score.score import score
from steadfit.errors import UserError
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.numbers import RMSE
from steadfit.models.trained.loader import copy_best_seed, read_manifest
from steadfit.report.score_page import Against
from steadfit.schema.processed import TargetSpec
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import stage
from steadfit.statistics.verdicts import Difference
from steadfit.tracking.champions import Identity, Record, follow_datasets
from steadfit.tracking.client import connect
from steadfit.tracking.model import save_mlflow_model
from steadfit.tracking.registry import Registry, champion_folder
from steadfit.tracking.sync import sync

GOOD = {"dataset": "churn", "recipe": "logistic", "seeds": [0]}
RUNS = {"good": GOOD, "blind": GOOD | {"ignore": ["calls"]}}


@pytest.fixture(autouse=True)
def without_slow_extras(monkeypatch):
    """No comparison reads a run's page, its refits on less data, or more of its MLflow model than the bundle."""

    def save_bundle(bundle, folder):
        (folder / "data/bundle").mkdir(parents=True)
        copy_best_seed(bundle, folder / "data/bundle")

    monkeypatch.setattr("steadfit.tracking.model.save_mlflow_model", save_bundle)
    monkeypatch.setattr("steadfit.stages.evaluate.stage.run_page", lambda *_: "")
    monkeypatch.setattr("steadfit.stages.train.saving.growth", lambda *_: None)


def train_and_evaluate(run):
    """Leaves MLflow alone, so that `promote` records the run from its files."""
    with mock.patch.object(stage, "LiveRecord", return_value=nullcontext(mock.Mock())):
        stage.train(run)
    evaluate(run)


def customers(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 2)).round(5), columns=["calls", "age"])
    risk = 3 * frame["calls"] + frame["age"] + random.logistic(size=count)
    return frame.assign(left=np.where(risk > 0, "yes", "no"), risk=risk)


def trained(frame, runs=RUNS, dataset="churn", **entry):
    frame.to_csv("churn.csv", index=False)
    entry = {"source": "churn.csv", "target": "left", "ignore": ["risk"]} | ONE_SPLIT | entry
    shutil.rmtree(paths.PROCESSED / dataset, ignore_errors=True)
    prepare({dataset: entry}, {name: run | {"dataset": dataset} for name, run in runs.items()})
    for run in runs:
        train_and_evaluate(run)


def champion():
    return mlflow_client(Path()).get_model_version_by_alias("churn", "champion")


def test_the_verdict_is_paired_and_leaves_out_what_either_model_has_seen(tracked):
    old, later, new = customers(300, 0), customers(300, 1), customers(400, 2)
    trained(old, {"blind": RUNS["blind"]})
    shutil.copytree("models/blind", "old")
    trained(later, {"good": GOOD})
    pd.concat([old, later, new]).to_csv("new.csv", index=False)
    score("good", Path("new.csv"), Path("out"), against="old")
    found, differing = json.loads(Path("out/comparison.json").read_bytes()), pd.read_csv("out/differences.csv")
    assert found["examples"] == 400 + 2 * 60  # with the test examples of each
    assert found["verdict"] == "better" and 0 < found["low"] < found["difference"] < found["high"]
    wins = differing["better"].value_counts()
    assert (wins["good"] - wins["old"]) / found["examples"] == pytest.approx(found["difference"])
    assert binomtest(wins["good"], wins.sum()).pvalue < 0.05
    rows = pd.read_csv("new.csv").iloc[differing["example"].str.removeprefix("row ").astype(int) - 2]
    assert steadfit.load("old").predict(rows).tolist() == differing["other_predicted"].tolist()
    assert (differing["predicted"] == differing["label"]).tolist() == (differing["better"] == "good").tolist()
    assert f"Only old is right on {wins['old']} examples" in Path("out/index.html").read_text("utf-8")

    assert score("old", Path("new.csv"), against="good").against.difference.high == pytest.approx(-found["low"])
    score("good", Path("new.csv"), Path("out"))
    assert not Path("out/comparison.json").exists()
    with pytest.raises(UserError, match="has no champion"):
        score("good", Path("new.csv"), against="champion")


def test_numbers_are_compared_by_their_error_and_never_with_classes(tracked):
    trained(customers(200, 0), {"good": GOOD})
    shutil.copytree("models/good", "classes")
    trained(customers(200, 0), {name: RUNS[name] for name in ("good", "blind")}, target="risk", ignore=["left"])
    customers(100, 1).to_csv("new.csv", index=False)
    found = score("good", Path("new.csv"), against="blind").against
    assert found.difference.verdict == "better" and found.difference.value < 0 and len(found.differing) == 100
    with pytest.raises(UserError, match="classes predicts 2 classes, and this model a number"):
        score("good", Path("new.csv"), against="classes")
    trained(customers(200, 0), {"ages": GOOD}, target="age")
    with pytest.raises(UserError, match='good predicts "risk", and this model "age"'):
        score("ages", Path("new.csv"), against="good")


def test_the_report_and_mlflow_name_the_champion_with_its_score(tracked):
    trained(customers(300, 0))
    compare()
    assert "champion" not in Path("reports/summary.md").read_text("utf-8")
    promote("blind")
    for name in ("summary.md", "index.html"):
        text = re.sub("<.*?>", "", Path("reports", name).read_text("utf-8"))
        assert "The champion, version 1, is blind." in text and "steadfit promote good --dry-run" in text
    accuracy = json.loads(Path("reports/runs/blind/metrics.json").read_bytes())["test"]["accuracy"]
    assert float(champion().tags["test_accuracy"]) == pytest.approx(accuracy, abs=1e-4)
    assert f"{accuracy:.2%}" in champion().description
    client = mlflow_client(tracked)
    (run,) = runs_named(client, "blind")
    model = client.get_logged_model(client.get_run(run.info.run_id).outputs.model_outputs[0].model_id)
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "churn", "version": 1}]


def test_a_worse_model_is_not_promoted_and_a_promotion_can_be_undone(tracked, capsys, command):
    first = customers(500, 0)
    trained(first)
    promote("good")
    with pytest.raises(UserError, match="blind was not promoted"):
        promote("blind")
    assert champion().tags["run"] == "good"
    assert runs_named(mlflow_client(tracked), "blind")[0].data.tags["promotion.verdict"] == "worse"

    trained(pd.concat([customers(50, 1), first]), {"good": GOOD})  # every row has another number now
    promote("good", margin=0.1)
    assert (int(champion().version), champion().tags["verdict"]) == (2, "unclear")
    assert 80 < int(champion().tags["examples"]) <= 100
    assert "steadfit promote good --undo" in capsys.readouterr().out
    promote("good")
    promote("good", undo=True)
    assert int(champion().version) == 1 and len(mlflow_client(tracked).search_model_versions()) == 2

    trained(customers(300, 2), {"good": GOOD})
    with pytest.raises(UserError, match=r"share 0 test examples.*--on PATH"):
        promote("good")
    customers(10, 3).to_csv("new.csv", index=False)
    with pytest.raises(UserError, match="Only 10 examples"):
        promote("good", Path("new.csv"))
    customers(200, 3).to_csv("new.csv", index=False)
    assert score("good", Path("new.csv"), against="champion").against.difference.value != 0
    assert score("good", Path("new.csv"), against="churn@champion").against.examples == 200
    promote("good", Path("new.csv"), margin=0.1)
    assert champion().tags["on"] == "new.csv"
    assert command("predict", "churn@champion", "new.csv") == command("predict", "good", "new.csv")


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[("fine", "clients")], long([("fine", "churn"), ("fine", "clients")])])
def test_renaming_trains_nothing_and_keeps_the_record_and_the_champion(tmp_path, empty_store, monkeypatch, steps):
    monkeypatch.delenv("STEADFIT_RETRAIN")
    source = tmp_path / "churn.csv"
    customers(300, 0).to_csv(source, index=False)
    entry = {"source": str(source), "target": "left", "ignore": ["risk"]} | ONE_SPLIT
    folder = tmp_path / "project"
    folder.mkdir()
    project = Project.create(folder, {"churn": entry}, {"good": GOOD})
    shutil.copy(empty_store, folder)
    project.repro_here("train")
    with chdir(folder):
        evaluate("good")
        promote("good")
    client = project.mlflow()
    (before,) = runs_named(client, "good")
    for run, dataset in steps:
        write_params(folder, {dataset: entry}, {run: GOOD | {"dataset": dataset}})
        project.repro_here("train")
        assert "Fits from the store" in project.output and "Training" not in project.output
        (after,) = runs_named(client, run)
        assert after.info.run_id == before.info.run_id and len(runs_named(client, f"{run} seed 0")) == 1
        assert {experiment.name for experiment in client.search_experiments()} == {"Default", dataset}
    with chdir(folder):
        evaluate("fine")
        sync()
        assert len(client.search_runs([before.info.experiment_id])) == 2
        prepare({"clients": entry}, {"blind": RUNS["blind"] | {"dataset": "clients"}})
        train_and_evaluate("blind")
        with pytest.raises(UserError, match="stays the champion of churn"):
            promote("blind")
        with connect() as tracker:  # a new dataset with the old name is another one
            assert Registry(tracker, "churn").champion() is None


def test_thin_evidence_promotes_nothing_and_the_refusal_says_what_would(tracked, capsys, command):
    trained(customers(300, 0), {"good": GOOD})
    promote("good")
    assert "Nothing was compared" in capsys.readouterr().out
    trained(customers(3000, 1), {"good": GOOD})
    customers(40, 5).to_csv("new.csv", index=False)
    with pytest.raises(UserError, match=r"(?s)was not promoted.*the margin is 2\.00 points") as refusal:
        promote("good", Path("new.csv"))
    assert "It is unclear whether" in capsys.readouterr().out and int(champion().version) == 1
    more, margin = re.search(
        r"about ([\d,]+) more examples would settle it.*--margin (.+)", str(refusal.value)
    ).groups()

    before = Path("mlflow.db").read_bytes()
    assert "would become the champion" in command("promote", "good", "--on", "new.csv", "--margin", margin, "--dry-run")
    with pytest.raises(UserError, match="would not be promoted"):
        promote("good", Path("new.csv"), margin=0.9 * float(margin), dry_run=True)
    with pytest.raises(UserError, match=r"For 2 points, write 0\.02"):
        promote("good", Path("new.csv"), margin=2)
    assert Path("mlflow.db").read_bytes() == before

    customers(40 + 4 * int(more.replace(",", "")), 6).to_csv("new.csv", index=False)
    promote("good", Path("new.csv"))
    assert (int(champion().version), champion().tags["margin"]) == (2, "0.02")


def test_shared_test_examples_that_say_worse_outweigh_new_ones(tracked):
    trained(customers(500, 0))
    promote("good")
    new = customers(400, 1)
    new.assign(left=steadfit.load("blind").predict(new)).to_csv("new.csv", index=False)
    assert score("blind", Path("new.csv"), against="champion").against.difference.verdict == "better"
    with pytest.raises(UserError, match="blind was not promoted"):
        promote("blind", Path("new.csv"))
    promote("blind", Path("new.csv"), margin=0.7)
    assert champion().tags["run"] == "blind"


@pytest.mark.parametrize(
    ("metric", "scores", "difference", "given", "refusal"),
    [
        (ACCURACY, (0.9, 0.9), Difference(0, -0.019, 0.019, "unclear"), None, None),
        (ACCURACY, (0.9, 0.9), Difference(0, -0.0211, 0.0211, "unclear"), None, "--margin 0.022"),
        (ACCURACY, (0.89, 0.9), Difference(-0.01, -0.015, -0.005, "worse"), None, "clearly worse"),
        (ACCURACY, (0.89, 0.9), Difference(-0.01, -0.015, -0.005, "worse"), 0.02, None),
        (RMSE, (990, 1000), Difference(-10, -39, 19, "unclear"), None, None),
        (RMSE, (990, 1000), Difference(-10, -41, 21, "unclear"), None, "the margin is 20.0"),
        (RMSE, (990, 1000), Difference(-10, -41, 21, "unclear"), 21, None),
    ],
)
def test_the_margin_is_two_points_or_two_percent(metric, scores, difference, given, refusal):
    result = Against("a", "b", TargetSpec(), metric, 100, scores, difference, None, [], lambda loss: 500)
    found = Margin(result, given).refusal()
    assert found is None if refusal is None else refusal in found


def test_champions_survive_mlflow_gc_and_a_rebuilt_store(tracked, empty_store, monkeypatch):
    import mlflow
    from mlflow.cli import gc

    trained(customers(500, 0), RUNS | {"other": GOOD | {"ignore": ["age"]}})
    promote("other")
    promote("blind", margin=0.9)
    promote("good")
    client = mlflow_client(tracked)
    client.delete_model_version("churn", "1")
    for name in ("good", "other"):
        (run,) = runs_named(client, name)
        client.delete_logged_model(run.outputs.model_outputs[0].model_id)
        if name == "good":
            client.delete_run(run.info.run_id)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    gc.main(["--backend-store-uri", client.tracking_uri], standalone_mode=False)
    with pytest.raises(UserError, match="blind was not promoted"):
        promote("blind")
    monkeypatch.setattr("steadfit.tracking.model.save_mlflow_model", save_mlflow_model)  # MLflow is to load this one
    promote("other", margin=0.9)  # whose logged model is gone
    tags = champion().tags
    new = customers(20, 1)
    expected = steadfit.load("other").predict(new)

    shutil.rmtree("mlruns")
    assert score("good", Path("churn.csv"), against="champion").against.examples == 100  # from its copy
    (paths.CHAMPIONS / "churn/record.json").write_text("")
    sync()
    rebuild_store(empty_store)
    shutil.rmtree("mlruns")
    shutil.rmtree("models/other")
    sync()
    assert (int(champion().version), champion().tags) == (4, tags)
    assert sorted(int(version.version) for version in client.search_model_versions()) == [2, 3, 4]
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert mlflow.pyfunc.load_model("models:/churn@champion").predict(new)["predicted"].tolist() == expected.tolist()
    promote("good", undo=True)
    with pytest.raises(UserError, match="Version 3 stays the champion"):
        promote("blind")

    client.delete_registered_model("churn")  # on purpose, so it stays deleted
    sync()
    assert not client.search_registered_models()


@pytest.mark.long
def test_a_champion_follows_its_data_through_a_swap_and_a_renaming_with_an_edit(tracked, capsys):
    def project(**datasets):
        entries = {name: {"target": "left", "ignore": ["risk"]} | ONE_SPLIT | entry for name, entry in datasets.items()}
        shutil.rmtree(paths.PROCESSED, ignore_errors=True)
        prepare(entries, {name: GOOD | {"dataset": name} for name in datasets})

    def champion_of(dataset):
        with champion_folder(dataset) as folder:
            return read_manifest(folder).dataset

    north, south = ({"source": f"{name}.csv"} for name in ("north", "south"))
    for seed, name in enumerate(("north", "south", "west")):
        customers(200, seed).to_csv(f"{name}.csv", index=False)
    project(a=north, b=south)
    for run in "ab":
        train_and_evaluate(run)
        promote(run)
    project(a=south, b=north)
    assert (champion_of("a"), champion_of("b")) == ("b", "a")
    project(a=south, c=north | {"ignore": ["risk", "age"]})
    assert (champion_of("a"), champion_of("c")) == ("b", "a")

    project(a=south, d={"source": "west.csv"})
    train_and_evaluate("d")
    capsys.readouterr()
    promote("d")
    assert re.search(r"Nothing was compared.*\n.*--against c@champion", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("before", "after", "dataset"),
    [
        ("a:1 b:2", "a:2 b:1", "b"),  # a swap
        ("a:1 b:1x", "a:1x b:1", "b"),  # of two cuts of one source
        ("a:1", "b:1x", "b"),  # a renaming with an edit
        ("a:1", "a:2", "a"),  # new data
        ("a:1", "a:2 b:1", "a"),  # and the old data is kept beside it
        ("a:1 b:1x", "a:2 b:1x", "a"),
        ("a:1 b:1x", "b:1x", "a"),  # it was removed
    ],
)
def test_whose_champion_it_is(before, after, dataset):
    """A dataset is its name, its source, and an x if it has other settings."""
    then, now = ({one[0]: Identity(["y"], one[2], one[2:]) for one in text.split()} for text in (before, after))
    assert follow_datasets({"model": Record(dataset="a", datasets=then)}, now)["model"].dataset == dataset


def test_a_dataset_that_takes_a_removed_ones_name_keeps_its_champion_and_gets_no_other():
    then = {"a": Identity(["y"], "1", ""), "b": Identity(["y"], "2", "")}
    records = {name: Record(dataset=name, datasets=then) for name in "ab"}
    assert [record.dataset for record in follow_datasets(records, {"a": then["b"]}).values()] == ["", "a"]
    assert follow_datasets(records, {"a": Identity(["z"], "3", "")})["a"].dataset == ""
