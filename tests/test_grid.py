"""A grid's cells are the runs that a user would have trained one by one, and its model is chosen on validation."""

import html
import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from projects import DIGITS, IRIS, assert_export_answers_alike, contents, long, mlflow_client, prepare
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.commands.staleness import Project
from steadfit.errors import UserError
from steadfit.models import fit_store
from steadfit.models.trained.loader import read_manifest
from steadfit.schema.grid import cell_values
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting, grid
from steadfit.stages.train.stage import train
from steadfit.tracking.sync import sync

BASE = {"dataset": "d", "recipe": "iris-8", "seeds": [0, 1], "epochs": 4, "accelerator": "cpu"}
THREE_FOLDS = {"split": {"folds": 3}}


@pytest.fixture(autouse=True)
def _unrecorded(untracked, fitted, monkeypatch):
    monkeypatch.setattr(grid, "log_run", mock.Mock())
    monkeypatch.setattr("steadfit.stages.train.stage.log_run", mock.Mock())


def finished(runs, dataset=IRIS, page=False):
    prepare({"d": dataset}, runs)
    for run in runs:
        train(run)
        with mock.patch("steadfit.stages.evaluate.stage.run_page", return_value="") if not page else mock.MagicMock():
            evaluate(run)


def saved(run, name):
    return pd.read_csv(paths.RUN_REPORTS / run / name)


def table(target, rows=150):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=["a", "b", "=c"])
    frame["colour"] = random.choice(["red", "green", "blue"], rows)
    signal = frame.a + 0.3 * frame.b + 0.3 * (frame.colour == "red") + random.normal(0, 0.6, rows)
    tags = np.where(signal > 0, "up;", "down;") + np.where(frame.b > 0, "left", "right")
    frame["y"] = {"classes": np.where(signal > 0, "yes", "no"), "number": signal.round(3), "labels": tags}[target]
    frame.to_csv("table.csv", index=False)
    return {"source": "table.csv", "target": "y", "task": "multilabel" if target == "labels" else "auto"} | THREE_FOLDS


@pytest.mark.parametrize(
    ("target", "more"),
    [("classes", {}), long("number", {}), long("classes", {"threshold": {"recall": 0.8}}), long("labels", {})],
)
def test_each_printed_entry_is_its_cell_and_needs_no_training(fitted, target, more):
    dataset = table(target)
    study = BASE | more | {"recipe": "dense", "epochs": 20, "model": {"hidden": [4], "members": 1}}
    study["optimizer"] = {"lr": 0.05}
    study["grid"] = {"recipe": ["dense", "logistic"], "ignore": [[], ["a", "=c"]]}
    finished({"study": study}, dataset, page=True)
    assert len(fitted) == 2 * 3 * (2 + 1)  # a linear model needs only one seed
    page = (paths.RUN_REPORTS / "study" / paths.PAGE).read_text(encoding="utf-8")
    entries = YAML().load("\n".join(map(html.unescape, re.findall(r'class="paste">(study-cell.*?)<', page))))
    fitted.clear()
    finished({"study": study} | json.loads(json.dumps(entries)), dataset)
    assert not fitted and len(entries) == 4

    cells, measure = saved("study", paths.GRID), read_manifest(paths.MODELS / "study").measure.name
    assert [*cells] == ["recipe", "ignore", "val", "test", "low", "high"]
    for cell, run in zip(cells.itertuples(), entries, strict=True):
        metrics = json.loads((paths.RUN_REPORTS / run / paths.METRICS).read_bytes())
        assert (cell.val, cell.test) == pytest.approx((metrics["val"][measure], metrics["test"][measure]), abs=1e-5)
        assert cell.low < cell.test < cell.high
    effects = saved("study", paths.EFFECTS)
    assert [*effects] == ["factor", "value", "against", "difference", "low", "high", "verdict"]
    assert effects.difference[1] == pytest.approx(cells.test[1::2].mean() - cells.test[::2].mean())
    assert effects.verdict[1] == "worse"


def test_each_fold_takes_its_best_cell_and_such_a_mixed_model_can_be_used(capsys):
    dataset = table("classes")
    factors = {"recipe": ["dense", "logistic", "forest"], "ignore": [["b"], ["colour"]], "train_share": [1, 0.9]}
    study = BASE | {"seeds": [0], "epochs": 15, "grid": factors}
    Path("conf/recipe/forest.yaml").write_text(Path("conf/recipe/forest.yaml").read_text() + "model: {trees: 10}\n")
    finished({"study": study}, dataset, page=True)
    manifest = read_manifest(paths.MODELS / "study")
    assert len({spec.kind for spec in manifest.specs}) > 1

    names = [f"cell-{number}" for number in range(12)]
    cells = cell_values(manifest.grid.factors)
    runs = {name: {"dataset": "d", "extends": "study"} | values for name, values in zip(names, cells, strict=True)}
    prepare({"d": dataset}, {"study": study} | runs)
    for name in names:
        train(name)
    fits = [read_manifest(paths.MODELS / name).fits for name in names]
    ours = saved("study", paths.PREDICTIONS)
    for fold, number in enumerate(manifest.grid.chosen):
        assert number == max(range(12), key=lambda cell: (fits[cell][fold].val_score, -fits[cell][fold].val_loss))
        with mock.patch("steadfit.stages.evaluate.stage.run_page", return_value=""):
            evaluate(names[number])
        theirs = saved(names[number], paths.PREDICTIONS)
        pd.testing.assert_frame_equal(ours[ours.fold == fold], theirs[theirs.fold == fold])
    assert_export_answers_alike("study", "table.csv")
    assert Project().run_change("study") is None
    prepare({"d": dataset}, {"study": study | {"epochs": 16}})  # which only some cells have
    assert Project().run_change("study") == "its grid has changed"


def test_one_more_value_trains_only_the_new_cells_and_a_diverged_one_stops_nothing(fitted, capsys):
    def with_rates(*rates):
        fitted.clear()
        finished({"a": BASE | {"optimizer": "sgd", "grid": {"optimizer.lr": [*rates]}}}, page=True)
        return len(fitted)

    assert with_rates(0.1, 1e30, 0.01) == 2 + 1 + 2
    assert "optimizer.lr: 1e+30: diverged" in capsys.readouterr().out
    before = saved("a", paths.GRID)
    assert before.test.isna().tolist() == [False, True, False]
    assert saved("a", paths.EFFECTS).verdict[0] == "diverged"
    assert "1 cell of 3 diverged" in (paths.RUN_REPORTS / "a" / paths.PAGE).read_text(encoding="utf-8")
    prepare({"d": IRIS}, {"a": BASE | {"optimizer": "sgd", "grid": {"optimizer.lr": [0.1, 0.01]}}})
    assert Project().run_change("a") == "its grid has changed"

    assert with_rates(0.3, 0.1, 1e30, 0.01) == 2
    pd.testing.assert_frame_equal(saved("a", paths.GRID)[1:].reset_index(drop=True), before)
    with pytest.raises(UserError, match="diverged in every cell"):
        with_rates(1e30, 1e31)


def test_a_stopped_grid_goes_on_and_side_by_side_gives_the_same_files(fitted, monkeypatch):
    prepare({"d": IRIS}, {"a": BASE | {"grid": {"model.activation": ["relu", "tanh"]}}})
    fit = fitting.fit

    def stopping(*arguments):
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(*arguments)

    with mock.patch.object(fitting, "fit", stopping), pytest.raises(KeyboardInterrupt):
        train("a")
    train("a")
    assert len(fitted) == 4
    in_turn = contents(paths.MODELS), contents(paths.GRIDS)
    monkeypatch.setenv(fit_store.RETRAIN, "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    train("a")
    assert (contents(paths.MODELS), contents(paths.GRIDS)) == in_turn
    assert not [*paths.CHECKPOINTS.rglob("*.pt")]


def test_the_terminal_and_mlflow_show_the_cells(tracked, capsys):
    factors = {"optimizer.lr": [0.05, 1e30], "model.batch_norm": [False, True]}
    runs = {"base": BASE, "study": {"dataset": "d", "extends": "base", "optimizer": "sgd", "grid": factors}}
    finished(runs | {"longer": {"dataset": "d", "extends": "base", "epochs": 5, "baseline": "base"}})
    assert capsys.readouterr().out.count("Layer ") == 1
    compare()
    printed = capsys.readouterr().out
    assert re.search(r"(?m)^longer +.*\b5\b", printed) and "optimizer.lr      1e+30" in printed
    (sentence,) = re.findall(r"(?m)^(?:longer is|It is unclear whether longer).*", printed)
    assert " base" in sentence and sentence.count(". ") == 0

    for _ in range(2):
        sync()
    client = mlflow_client(Path())
    experiment = [client.get_experiment_by_name("d").experiment_id]
    (parent,) = client.search_runs(experiment, "attributes.run_name = 'study'")
    children = client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    by_values = {tuple(map(child.data.params.pop, factors)): child for child in children}
    assert len(children) == 4 and not any(child.data.params for child in children)
    cell = by_values["0.05", "true"]
    assert cell.data.metrics["Test accuracy"] == pytest.approx(saved("study", paths.GRID).test[1])
    assert len(client.get_metric_history(cell.info.run_id, "val_loss")) == 4
    assert (cell.info.status, by_values["1e+30", "false"].info.status) == ("FINISHED", "FAILED")


def test_folds_refuse_two_frozen_backbones_before_any_training():
    entry = {"dataset": "d", "recipe": "probe", "grid": {"image_size": [112, 224]}}
    prepare({"d": {"source": DIGITS["source"]} | THREE_FOLDS}, {"a": entry})
    with pytest.raises(UserError, match="Give each its own run"):
        train("a")
