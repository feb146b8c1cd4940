"""Two models on the same examples: `score --against`, `promote`, and what a renaming leaves alone."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import ONE_SPLIT, Project, mlflow_client, prepare, runs_named, write_params
from scipy.stats import binomtest

import steadfit
from steadfit import paths
from steadfit.deploy.promote import promote
from steadfit.deploy.score import score
from steadfit.errors import UserError
from steadfit.evaluate.stage import evaluate
from steadfit.tracking.client import connect
from steadfit.tracking.registry import Registry
from steadfit.tracking.sync import sync
from steadfit.train import stage
from steadfit.train.renaming import take_over

GOOD = {"dataset": "churn", "recipe": "logistic", "seeds": [0]}
RUNS = {"good": GOOD, "blind": GOOD | {"ignore": ["calls"]}}


def customers(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 2)).round(5), columns=["calls", "age"])
    risk = 3 * frame["calls"] + frame["age"] + random.logistic(size=count)
    return frame.assign(left=np.where(risk > 0, "yes", "no"), risk=risk)


def trained(frame, runs=RUNS, dataset="churn", **entry):
    frame.to_csv("churn.csv", index=False)
    entry = {"source": "churn.csv", "target": "left", "ignore": ["risk"]} | ONE_SPLIT | entry
    shutil.rmtree(paths.PROCESSED / dataset, ignore_errors=True)
    prepare({dataset: entry}, {name: own | {"dataset": dataset} for name, own in runs.items()})
    for run in runs:
        stage.train(run)
        evaluate(run)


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


def test_a_worse_model_is_not_promoted_and_a_promotion_can_be_undone(tracked, capsys, command):
    trained(first := customers(500, 0))
    promote("good")
    with pytest.raises(UserError, match="blind was not promoted"):
        promote("blind")
    assert champion().tags["run"] == "good"
    assert runs_named(mlflow_client(tracked), "blind")[0].data.tags["promotion.verdict"] == "worse"

    trained(pd.concat([customers(50, 1), first]), {"good": GOOD})  # every row has another number now
    promote("good")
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
    promote("good", Path("new.csv"))
    assert champion().tags["on"] == "new.csv"
    assert command("predict", "churn@champion", "new.csv") == command("predict", "good", "new.csv")


@pytest.mark.slow
def test_renaming_trains_nothing_and_keeps_the_record_and_the_champion(tmp_path, empty_store):
    customers(300, 0).to_csv(source := tmp_path / "churn.csv", index=False)
    entry = {"source": str(source), "target": "left", "ignore": ["risk"]} | ONE_SPLIT
    (folder := tmp_path / "project").mkdir()
    project = Project.create(folder, {"churn": entry}, {"good": GOOD})
    shutil.copy(empty_store, folder)
    project.repro("evaluate")
    with chdir(folder):
        promote("good")
    (before,) = runs_named(client := project.mlflow(), "good")
    for run, dataset in (("fine", "churn"), ("fine", "clients")):
        write_params(folder, {dataset: entry}, {run: GOOD | {"dataset": dataset}})
        project.repro("train")
        assert "keeps the model" in project.output and "Training" not in project.output
        (after,) = runs_named(client, run)
        assert after.info.run_id == before.info.run_id and len(runs_named(client, f"{run} seed 0")) == 1
        assert {own.name for own in client.search_experiments()} == {"Default", dataset}
    with chdir(folder):
        evaluate("fine")
        sync()
        assert len(client.search_runs([before.info.experiment_id])) == 2
        assert take_over("fine", "clients") is None  # as when a rerun is forced
        prepare({"clients": entry}, {"blind": RUNS["blind"] | {"dataset": "clients"}})
        stage.train("blind")
        evaluate("blind")
        with pytest.raises(UserError, match="stays the champion of churn"):
            promote("blind")
        with connect() as tracker:  # a new dataset with the old name is another one
            assert Registry(tracker, "churn").champion() is None
