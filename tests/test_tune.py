import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from handmade import spoil_test_rows
from projects import IRIS, Project, mlflow_client, prepare, runs_named, training_alone, write_params
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.commands.tune import search as searching
from steadfit.commands.tune import study
from steadfit.commands.tune.study import tune
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models import fit_store
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.stages.configure.runs import resolve_again
from steadfit.stages.configure.search import apply, resolve_search
from steadfit.stages.configure.stage import resolve
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

RUN = {"dataset": "d", "recipe": "iris-8", "seeds": [0], "epochs": 10}


@pytest.fixture
def unrecorded(untracked, monkeypatch):
    """A workspace in which MLflow gets no trials, since recording one takes longer than to train it."""
    monkeypatch.setattr(study, "StudyRecord", mock.MagicMock(**{"return_value.__exit__.return_value": False}))
    monkeypatch.setenv(fit_store.RETRAIN, "1")  # one test changes the labels behind the data's hash


def trial_numbers(output):
    return [int(number) for number in re.findall(r"^Trial (\d+):", output, re.MULTILINE)]


def test_a_study_prunes_resumes_and_prints_an_entry_that_reproduces_its_best(tracked, monkeypatch, capsys):
    prepare({"d": IRIS}, {"a": RUN})
    spoil_test_rows(Store(paths.PROCESSED / "d"))
    run_trial = searching.run_trial

    def stop_at_the_fifth(one, *arguments):
        if one and one.number == 4:
            raise KeyboardInterrupt
        return run_trial(one, *arguments)

    monkeypatch.setattr(searching, "run_trial", stop_at_the_fifth)
    with pytest.raises(KeyboardInterrupt):
        tune("a", 12)
    assert runs_named(mlflow_client(tracked), "tune-a")[0].info.status == "KILLED"
    tune("a", 12)
    output = capsys.readouterr().out
    assert trial_numbers(output) == [0, 1, 2, 3, *range(5, 13)]
    assert "pruned: it fell behind" in output

    client = mlflow_client(tracked)
    (parent,) = runs_named(client, "tune-a")
    assert (
        len(client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")) == 12
    )
    prepare({"d": IRIS}, {"a": RUN} | YAML(typ="safe").load(output.split("`dvc repro`:")[1]))
    scores = {}
    for run in ("a", "a-tuned"):
        with training_alone():
            train(run)
        scores[run] = read_manifest(paths.MODELS / run).fits[0].kept.val_score
    assert scores["a-tuned"] == parent.data.metrics["kept_val_score"] > scores["a"]
    assert f"untuned {scores['a']:.2%}, best {scores['a-tuned']:.2%}" in output


def tuned_entry(capsys):
    return YAML(typ="safe").load(capsys.readouterr().out.split("`dvc repro`:")[1])


def noise(rows=150):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("x").assign(y=random.permutation(rows) % 2)
    frame.to_csv("noise.csv", index=False)
    return {"d": {"source": "noise.csv", "target": "y", "split": {"folds": 3}}}


FOREST = {"dataset": "d", "recipe": "forest", "seeds": [0], "model": {"trees": 2}}


def test_on_noise_a_run_that_is_tuned_in_folds_scores_chance(unrecorded, capsys):
    datasets = noise()
    prepare(datasets, {"a": FOREST})
    tune("a", 10)
    entry = tuned_entry(capsys)
    prepare(datasets, {"a": FOREST} | entry)
    assert len({*map(str, entry["a-tuned"]["by_fold"])}) == 3
    train("a-tuned")
    evaluate("a-tuned")
    scores = json.loads((paths.RUN_REPORTS / "a-tuned" / paths.METRICS).read_bytes())
    assert scores["val"]["accuracy"] > 0.6 and scores["test"]["accuracy"] == pytest.approx(0.5, abs=0.08)


def test_a_folds_test_labels_change_nothing_in_its_search(unrecorded, capsys):
    prepare(noise(), {"a": FOREST})
    store, lines = Store(paths.PROCESSED / "d"), []
    for _ in range(2):
        tune("a", 3)
        output = capsys.readouterr().out
        lines.append([re.findall(f"of fold {fold}: .*", output) for fold in (0, 2)])
        shutil.rmtree(paths.STUDIES)
        np.save(store.folder / "y.npy", np.where(store.folds[0] == 2, 1 - store.y, store.y))
    assert lines[0][0] == lines[1][0] and lines[0][1] != lines[1][1]


def test_folds_may_have_networks_of_different_shapes(untracked):
    by_fold = [{"model.hidden": [5, 6]}, {}, {"model": {"hidden": [7, 3]}, "optimizer.lr": 0.01}]
    datasets = {"d": IRIS | {"split": {"folds": 3}}}
    prepare(datasets, {"a": RUN | {"by_fold": by_fold}})
    train("a")
    sizes = [fold.model.first_layer().shape[0] for fold in Predictor(paths.MODELS / "a").folds]
    assert sizes == [5, 4, 7]
    prepare(datasets, {"a": RUN | {"by_fold": by_fold[:2]}})
    with pytest.raises(UserError, match="by_fold has 2 entries, and the dataset has 3 folds"):
        train("a")
    with pytest.raises(UserError, match=r"by_fold\.ignore has to be the same in all folds"):
        prepare(datasets, {"a": RUN | {"by_fold": [{"ignore": ["x"]}]}})


def test_a_blends_search_covers_its_trees(workspace):
    entry = {"dataset": "d", "recipe": "blend"}
    write_params(Path(), {"d": IRIS}, {"a": entry})
    settings = resolve()[paths.run_config("a")]
    search = resolve_search(entry, settings)
    assert {"optimizer.lr", "blend.forest.min_leaf", "blend.boosting.leaves"} <= {*search}
    tried = resolve_again(apply(entry, settings, {key: space.low for key, space in search.items()}), settings)
    assert tried.blend["boosting"].arguments["leaves"] == 3


def test_the_default_search_varies_the_rate_that_a_cyclic_scheduler_uses(workspace):
    cycle = {"_target_": "torch.optim.lr_scheduler.OneCycleLR", "max_lr": 0.01}
    entry = RUN | {"schedule": cycle}
    write_params(Path(), {"d": IRIS}, {"a": entry})
    settings = resolve()[paths.run_config("a")]
    search = resolve_search(entry, settings)
    assert "optimizer.lr" not in search
    lowest = search["schedule.max_lr"].low
    tried = resolve_again(apply(entry, settings, {"schedule.max_lr": lowest}), settings)
    assert tried.plain()["schedule"]["max_lr"] == 0.001


@pytest.mark.long
def test_workers_share_a_study(tracked, capsys):
    search = {"optimizer.lr": {"low": 0.001, "high": 0.1, "log": True}, "model.hidden": [[4, 8], [9, 9]]}
    prepare({"d": IRIS}, {"a": RUN | {"search": search}})
    workers = [Project(tracked).start("steadfit", "tune", "a", "--trials", "6") for _ in range(2)]
    outputs = [worker.communicate()[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    numbers = sorted(trial_numbers("".join(outputs)))
    assert numbers in (list(range(6)), list(range(7)))  # both may have begun a last one
    assert len(runs_named(mlflow_client(tracked), "tune-a")) == 1


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"optimizer.lrr": [1]}, 'search.optimizer.lrr is not a setting. Did you mean "optimizer.lr"?'),
        ({"optimizer.lr": {"low": 1, "high": 0.1}}, "search.optimizer.lr needs `low` below `high`"),
        ({"optimizer.lr": {"low": -1, "high": 0.1}}, "That value is in search.optimizer.lr."),
        ({"width": [0.5]}, "search.width needs whole numbers"),
        ({"epochs": 5}, "search.epochs should be a list"),
    ],
)
def test_a_bad_search_is_named(workspace, search, message):
    write_params(Path(), {"d": IRIS}, {"a": RUN | {"search": search}})
    with pytest.raises(UserError, match=re.escape(message)):
        resolve()


def test_each_value_of_a_list_is_tried_once(unrecorded, capsys):
    prepare({"d": IRIS}, {"a": FOREST | {"search": {"model.min_leaf": [1, 2, 4, 8]}}})
    tune("a", 2)
    tune("a", 6)
    output = capsys.readouterr().out
    assert sorted(re.findall(r"Trial \d: model.min_leaf (\d)", output)) == [*"1248"]
    assert trial_numbers(output) == [0, 1, 2, 3] and "no more than these 4 settings" in output
