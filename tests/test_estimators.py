"""Logistic regression, forests, boosting and their blend: the libraries' own answers, by every way of predicting."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from projects import DIGITS, IRIS, ROOT, long, mlflow_client, prepare, runs_named, write_params
from ruamel.yaml import YAML
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from starlette.testclient import TestClient

from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.serve import application
from steadfit.commands.tune.study import tune
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.graph import Graph
from steadfit.models import boosting, forest
from steadfit.models.boosting import fit_boosting
from steadfit.models.flat import Rows
from steadfit.models.forest import fit_forest
from steadfit.models.logistic import Logistic, fit_logistic
from steadfit.models.registry import check_input, model_spec
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import Served
from steadfit.models.trees import FLOOR, Trees
from steadfit.networks import checkpoint
from steadfit.networks.monitor import Monitor
from steadfit.report.progress import Progress
from steadfit.stages.compare.stage import compare
from steadfit.stages.configure.stage import resolve
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting, growth
from steadfit.stages.train.stage import train
from steadfit.tracking.model import save_mlflow_model

BOOSTING = {"rounds": 30, "patience": 3, "lr": 0.3, "leaves": 8, "min_leaf": 2, "features": 1, "subsample": 1, "l2": 0}
# The number of classes, and those that training has.
CLASSES = pytest.mark.parametrize(("classes", "present"), [(2, [0, 1]), (3, [0, 1, 2]), (3, [0, 2]), (4, [0, 2, 3])])


def make_rows(classes, present):
    """The features are a number, a small whole number, a yes or no, and a constant."""
    random = np.random.default_rng(0)
    index = random.integers(len(present), size=260)
    x = np.stack(
        [random.normal(index), random.binomial(2 + index, 0.5) - 1, random.random(260) < 0.2, 0 * index + 7], 1
    )
    x, y = x.astype(np.float32), np.array(present)[index]
    return Rows(x[:200], y[:200], x[200:], y[200:], classes)


def around_thresholds(rows, arrays):
    """Rows whose value is a split's threshold, or the next float32 on either side, and the validation rows."""
    on_a_column = arrays["feature"] < rows.x.shape[1]
    feature, threshold = (np.tile(arrays[name][on_a_column], 3) for name in ("feature", "threshold"))
    x = rows.x[np.arange(len(feature)) % len(rows.x)]
    x[np.arange(len(x)), feature] = np.nextafter(threshold, threshold + np.float32([-1, 0, 1]).repeat(len(x) // 3))
    x[np.abs(x) < 1e-30] = 0  # LightGBM splits at ±1e-35, and reads whatever is that small as 0
    return np.vstack([x, rows.x_val])


def spy(monkeypatch, owner, name):
    """Collects what the function returns."""
    results, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: results.append(function(*given)) or results[-1])
    return results


def assert_gives(model, x, expected):
    """In NumPy and in ONNX Runtime."""
    graph = Graph()
    graph.input("x", np.float32, x.shape[1])
    graph.add("Softmax", model.add_to(graph, "x"), output=graph.output("p", np.float32, expected.shape[1]))
    (exported,) = onnxruntime.InferenceSession(graph.model().SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(softmax(model.outputs(x), axis=1), expected, atol=2e-6, rtol=0)
    np.testing.assert_allclose(exported, expected, atol=2e-6, rtol=0)


@CLASSES
def test_logistic_gives_scikit_learns_probabilities(monkeypatch, classes, present):
    rows, fitted = make_rows(classes, present), spy(monkeypatch, LogisticRegression, "fit")
    arrays = fit_logistic(rows, 0, c=0.5)
    scaled = (rows.x_val - rows.x.mean(0)) / [*rows.x.std(0)[:2], 1, 1]
    assert_gives(Logistic(**arrays), rows.x_val, fitted[0].predict_proba(scaled) @ np.eye(classes)[present])


@CLASSES
@pytest.mark.parametrize("min_leaf", [1, 65, 500], ids=["deep", "some with no split", "no split"])
def test_a_forest_gives_scikit_learns_probabilities(monkeypatch, classes, present, min_leaf):
    rows = make_rows(classes, present)
    bagged, extra = (spy(monkeypatch, kind, "fit") for kind in (RandomForestClassifier, ExtraTreesClassifier))
    arrays = fit_forest(rows, 0, trees=12, extra_trees=0.75, features=1.0, min_leaf=min_leaf)
    assert {*(arrays["splits"] > 0).tolist()} == {1: {True}, 65: {True, False}, 500: {False}}[min_leaf]
    x = around_thresholds(rows, arrays)
    wide = np.c_[x, x @ arrays["directions"]]
    votes = (0.25 * bagged[0].predict_proba(wide) + 0.75 * extra[0].predict_proba(wide)) @ np.eye(classes)[present]
    assert_gives(Trees(True, classes, **arrays), x, (votes + FLOOR) / (1 + classes * FLOOR))


def test_a_forest_follows_a_slanted_boundary():
    x = np.random.default_rng(0).normal(size=(1200, 12)).astype(np.float32)
    y = (x.sum(axis=1) > 0).astype(int)
    arrays = fit_forest(Rows(x[:200], y[:200], x[200:], y[200:], 2), 0, 40, 0.5, 0.3, 1)
    plain = RandomForestClassifier(40, random_state=0).fit(x[:200], y[:200]).score(x[200:], y[200:])
    assert np.mean(Trees(True, 2, **arrays).outputs(x[200:]).argmax(1) == y[200:]) > plain + 0.05


def test_a_forest_of_many_classes_is_grown_in_parts_and_stays_small(monkeypatch):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(600, 4)).astype(np.float32), np.arange(600) % 300
    settings = {"trees": 6, "extra_trees": 0.5, "features": "sqrt", "min_leaf": 1}
    whole = fit_forest(Rows(x, y, x, y, 300), 0, **settings)
    assert len(whole["values"]) <= 6 * 600  # at most one for each row and tree, whatever the classes
    monkeypatch.setattr(forest, "FOREST_VALUES", 1)
    np.testing.assert_equal(fit_forest(Rows(x, y, x, y, 300), 0, **settings), whole)


def test_boosting_grows_a_limited_number_of_trees(monkeypatch):
    monkeypatch.setattr(boosting, "APART_FROM_TORCH", False)
    monkeypatch.setattr(boosting, "MAX_BOOSTED_TREES", 7)
    assert len(fit_boosting(make_rows(3, [0, 1, 2]), 0, **BOOSTING)["splits"]) == 6


@CLASSES
@pytest.mark.parametrize("min_leaf", [2, 500], ids=["deep", "no split"])
def test_boosting_gives_lightgbms_probabilities_at_its_best_round(monkeypatch, classes, present, min_leaf):
    monkeypatch.setattr(boosting, "APART_FROM_TORCH", False)
    rows, boosters = make_rows(classes, present), spy(monkeypatch, lightgbm, "train")
    model = Trees(False, classes, **(arrays := fit_boosting(rows, 0, **BOOSTING | {"min_leaf": min_leaf})))
    outputs = 1 if classes == 2 else classes
    assert len(model.splits) == boosters[0].best_iteration * outputs < BOOSTING["rounds"] * outputs
    assert model.splits.any() == (min_leaf == 2)
    x = around_thresholds(rows, arrays)
    expected = boosters[0].predict(x)
    assert_gives(model, x, np.stack([1 - expected, expected], 1) if classes == 2 else expected)


def test_boosting_learns_from_a_subsample_of_less_than_one_row():
    assert fit_boosting(make_rows(2, [0, 1]), 0, **BOOSTING | {"subsample": 0.001})["splits"].any()


@pytest.mark.slow
def test_lightgbm_gives_the_same_arrays_in_a_process_of_its_own_without_torch(monkeypatch):
    rows, settings = make_rows(3, [0, 1, 2]), BOOSTING | {"subsample": 0.7, "features": 0.5}
    monkeypatch.setattr(boosting, "APART_FROM_TORCH", False)
    here = fit_boosting(rows, 5, **settings)
    assert not np.array_equal(fit_boosting(rows, 6, **settings)["values"], here["values"])
    monkeypatch.setattr(boosting, "APART_FROM_TORCH", True)
    with boosting._worker() as worker:
        apart = fit_boosting(rows, 5, **settings)
        (loaded,) = worker.run([partial(eval, "set(__import__('sys').modules)")])
    boosting._worker.cache_clear()
    np.testing.assert_equal(apart, here)
    assert "lightgbm" in loaded and "torch" not in loaded


FEW = {"forest": {"trees": 10, "features": 1.0, "min_leaf": 3}, "boosting": {"rounds": 20, "lr": 0.2}}
BLEND = {
    "recipe": "blend",
    "epochs": 6,
    "model": {"hidden": [8], "members": 2},
    "optimizer": {"lr": 0.03},
    "blend": FEW,
}
RUNS = {
    "logistic": {"recipe": "logistic", "threshold": {"cost": 5}},
    "forest": {"recipe": "forest", "model": FEW["forest"], "threshold": {"recall": 0.9}},
    "boosting": {"recipe": "boosting", "model": FEW["boosting"], "threshold": {"precision": 0.85}},
    "blend": BLEND | {"threshold": {"recall": 0.9}},
    "one-split": {"dataset": "one", "recipe": "boosting", "model": FEW["boosting"], "threshold": {"cost": 5}},
}
RUNS = {name: {"dataset": "folds", "seeds": [0]} | entry for name, entry in RUNS.items()}
# The rarer class, `left`, is the first.
DATASETS = {
    name: {"source": "rows.csv", "target": "fate", "split": split}
    for name, split in {"folds": {"folds": 2, "val": 0.25}, "one": {"test": 0.3}}.items()
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, empty_store):
    folder, random = tmp_path_factory.mktemp("estimators"), np.random.default_rng(0)
    shutil.copytree(ROOT / "conf", folder / "conf")
    shutil.copy(empty_store, folder)
    spend, plan = random.normal(size=400), random.choice(["free", "plus", "team"], 400)
    left = 2 * spend + 2 * (plan == "free") + random.logistic(size=400) > 2
    columns = {"spend": np.where(random.random(400) < 0.05, np.nan, spend.round(4)), "plan": plan}
    columns |= {"calls": random.poisson(3, 400), "fate": np.where(left, "left", "stayed")}
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(growth, "DRAWS", 0)
        prepare(DATASETS, RUNS)
        for run in RUNS:
            train(run)
            evaluate(run)
    return folder


@pytest.fixture
def project(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the source
    return folder


def by_export(run, rows):
    export(run, out := Path("exports", run))
    return Served(out).predict(rows)[["predicted", "confidence"]]


def by_graph(run, rows):
    feed = {name: rows[name].to_numpy(object if name == "plan" else float) for name in rows}
    probabilities, chosen = onnxruntime.InferenceSession(f"exports/{run}/model.onnx").run(None, feed)
    return {"predicted": np.array(["left", "stayed"])[chosen], "confidence": probabilities[range(len(rows)), chosen]}


def by_server(run, rows):
    client = TestClient(application(Served(paths.MODELS / run)))
    answer = client.post("/invocations", content=rows.to_csv(index=False), headers={"Content-Type": "text/csv"})
    return pd.DataFrame(answer.json()["predictions"])


def by_mlflow(run, rows):
    import mlflow

    save_mlflow_model(paths.MODELS / run, folder := Path("logged", run))
    assert not [*folder.rglob("*.pkl")]
    return mlflow.pyfunc.load_model(str(folder)).predict(rows)


@pytest.mark.parametrize("run", ["blend", "one-split", *map(long, ("logistic", "forest", "boosting"))])
def test_every_way_gives_one_answer_and_keeps_the_threshold(project, monkeypatch, run):
    rows = pd.read_csv("rows.csv").drop(columns="fate")
    predict(run, [Path("rows.csv")], Path(f"{run}.csv"), None, "utf-8")
    expected = pd.read_csv(f"{run}.csv", index_col="example")
    assert ((expected["predicted"] == "left") != (expected["p_left"] > 0.5)).sum() >= 10  # the threshold tells
    ways = {"script": by_export(run, rows), "graph": by_graph(run, rows)}
    ways |= {"server": by_server(run, rows), "MLflow": by_mlflow(run, rows)}
    for way, answers in ways.items():
        assert list(answers["predicted"]) == list(expected["predicted"]), way
        np.testing.assert_allclose(answers["confidence"], expected["confidence"], atol=1e-5, err_msg=way)

    # `evaluate` asks the fold that held a row out, and the other ways ask the mean of the folds.
    model, store = Predictor(paths.MODELS / run), Store(paths.PROCESSED / RUNS[run]["dataset"])
    by_fold = pd.DataFrame(
        np.transpose([np.exp(fold.outputs(store.x)[:, 0]) for fold in model.folds]), store.examples["example"]
    )
    np.testing.assert_allclose(by_fold.mean(axis=1), expected["p_left"][by_fold.index], atol=1e-6)
    tested = pd.read_csv(paths.RUN_REPORTS / run / paths.PREDICTIONS, index_col="example")
    fold = tested["fold"].to_numpy() if store.info.folds > 1 else np.zeros(len(tested), int)
    held_out = by_fold.loc[tested.index].to_numpy()[range(len(tested)), fold]
    np.testing.assert_allclose(tested["p_left"], held_out, atol=1e-6)
    page = (paths.RUN_REPORTS / run / paths.PAGE).read_text(encoding="utf-8")
    assert ("Each fold was tested with a threshold of its own" in page) == (store.info.folds > 1)
    cuts = np.array([fit.threshold.probability for fit in model.manifest.fits])
    assert list(tested["predicted"] == "left") == list(held_out > cuts[fold])
    if store.info.folds == 1:
        assert list(tested["predicted"]) == list(expected["predicted"][tested.index])


def test_each_kind_learns_and_is_compared_and_recorded(project):
    compare()
    client, summary = mlflow_client(project), Path("reports/summary.md").read_text(encoding="utf-8")
    for run in RUNS:
        assert json.loads((paths.RUN_REPORTS / run / paths.METRICS).read_text())["test"]["roc_auc"] > 0.8, run
        (record,) = runs_named(client, run)
        assert record.info.status == "FINISHED" and run in summary
        assert ("optimizer.lr" in record.data.params) == (run == "blend")


def test_a_blend_is_the_mean_of_its_members_with_the_weights_that_its_page_shows(project):
    model, store = Predictor(paths.MODELS / "blend"), Store(paths.PROCESSED / "folds")
    fits, page = model.manifest.fits, (paths.RUN_REPORTS / "blend" / paths.PAGE).read_text(encoding="utf-8")
    for kind in ("network", "logistic", "forest", "boosting"):
        assert f"<span>{kind}</span><span>{np.mean([fit.blend_weights[kind] for fit in fits]):.0%}</span>" in page
    for index, fit in enumerate(fits):
        assert sum(fit.blend_weights.values()) == pytest.approx(1)
        used = [kind for kind, weight in fit.blend_weights.items() if weight]
        assert used[0] == "network" and len(used) > 1
        x = np.random.default_rng(0).normal(size=(20, *model.folds[index].input.shape)).astype(np.float32)
        blended = model.folds[index].model
        # The other members are the very models that their own recipes give.
        members = [blended.model.members[0], *(Predictor(paths.MODELS / kind).folds[index].model for kind in used[1:])]
        mean = sum(
            fit.blend_weights[kind] * np.log(softmax(member.outputs(x), 1)).clip(min=-12)
            for kind, member in zip(used, members, strict=True)
        )
        np.testing.assert_allclose(softmax(blended.outputs(x), 1), softmax(mean / fit.temperature, 1), atol=1e-6)
    assert len(fits) == store.info.folds


def test_an_interrupted_blend_ends_as_if_it_had_not_been(project, monkeypatch, capsys):
    whole, show = (paths.MODELS / "blend" / "weights.safetensors").read_bytes(), Progress.show

    def show_or_stop(self, key, step, *rest):
        if key == (0, 1) and step > 3:
            raise SystemExit(130)
        show(self, key, step, *rest)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Progress, "show", show_or_stop)
        patch.setattr(checkpoint.Checkpoint, "save_if_due", checkpoint.Checkpoint.save)
        train("blend")
    capsys.readouterr()
    (paths.MODELS / "blend" / "weights.safetensors").unlink()
    shutil.rmtree(paths.FITS)
    monkeypatch.delenv("STEADFIT_RETRAIN")
    train("blend")
    output = capsys.readouterr().out
    assert re.search(r"Seed 0, fold 1 goes on from step [1-3] ", output)
    assert (paths.MODELS / "blend" / "weights.safetensors").read_bytes() == whole


def test_tune_prints_an_entry_for_trees_that_reproduces_its_best(tracked, capsys):
    entry = {"dataset": "d", "recipe": "boosting", "seeds": [0], "model": FEW["boosting"]}
    prepare({"d": IRIS | {"metric": "log_loss"}}, {"a": entry})
    tune("a", 3)
    output = capsys.readouterr().out
    scores = [
        float(score)
        for score in re.findall(r"^Trial \d: model.leaves .*validation log loss (\S+)$", output, re.MULTILINE)
    ]
    assert len(set(scores)) == 3
    prepare({"d": IRIS | {"metric": "log_loss"}}, {"a": entry} | YAML(typ="safe").load(output.split("`dvc repro`:")[1]))
    train("a-tuned")
    assert read_manifest(paths.MODELS / "a-tuned").kept(0).val_score == pytest.approx(min(scores), abs=1e-4)


def test_a_blend_can_leave_a_member_out(workspace):
    write_params(
        Path(), {"d": IRIS}, {"a": {"dataset": "d", "recipe": "blend", "blend": {"logistic": None, "forest": {}}}}
    )
    members = model_spec(resolve()[paths.run_config("a")]).members
    assert [member.kind for member in members] == ["network", "boosting", "forest"]


def test_a_recipe_of_ones_own_cannot_blend_two_forests(workspace):
    """A blend's arrays are saved under its members' kinds."""
    recipe = "# @package _global_\ndefaults:\n  - blend\n  - /model@blend.second: forest\n"
    Path("conf/recipe/woods.yaml").write_text(recipe)
    write_params(Path(), {"d": IRIS}, {"a": {"dataset": "d", "recipe": "woods"}})
    with pytest.raises(UserError, match=r"runs\.a\.blend has two members of one kind"):
        resolve()


@pytest.mark.parametrize("name", ["logistic", "forest", "boosting", "blend"])
def test_small_images_are_learnt_and_large_ones_refused(workspace, name):
    plain = {"model": {"hidden": [8]}} if name == "blend" else {}  # `members` needs a table
    prepare({"d": DIGITS}, {"a": RUNS[name] | {"dataset": "d", "threshold": None} | plain})
    settings = resolve()[paths.run_config("a")]
    record, _ = fitting.fit(*fitting.prepare(settings, Store(paths.PROCESSED / "d")), 0, 0, Monitor())
    assert record.val_score > 0.85
    check_input(settings, (64, 64, 1))
    with pytest.raises(UserError, match="take images of up to 4,096 values"):
        check_input(settings, (64, 65, 1))


WRONG = [
    ("forest", {"epochs": 3}, "runs.a.epochs applies to networks only. The keys of `forest` go under `model`."),
    ("forest", {"class_weights": "balanced"}, "runs.a.class_weights applies to networks only."),
    ("forest", {"model": {"hidden": [3]}}, "runs.a.model.hidden is not a setting."),
    ("forest", {"model": {"trees": 0}}, "runs.a.model.trees should be greater than 0, not 0."),
    ("forest", {"trees": 5}, "Did you mean `model: {trees: ...}`?"),
    ("forest", {"search": {"optimizer": ["sgd"]}}, "runs.a.search.optimizer is not a setting."),
    ("boosting", {"learning_rate": 0.1}, "Did you mean `model: {lr: ...}`?"),
    ("boosting", {"patience": 5}, "Did you mean `model: {patience: ...}`?"),
    ("logistic", {"model": {"c": True}}, "runs.a.model.c should be a valid number, not True."),
    ("blend", {"blend": {"logstic": None}}, 'runs.a.blend.logstic is not a setting. Did you mean "logistic"?'),
    ("blend", {"blend": {"forest": {"trees": 0}}}, "runs.a.blend.forest.trees should be greater than 0"),
    ("blend", {"model": "forest"}, "runs.a.blend needs a network as `model`"),
    ("dense", {"blend": {"forest": {"trees": 5}}}, "runs.a.blend needs `recipe: blend`."),
]


def test_a_wrong_setting_is_named(workspace):
    for recipe, changes, message in WRONG:
        write_params(Path(), {"d": IRIS}, {"a": {"dataset": "d", "recipe": recipe} | changes})
        with pytest.raises(UserError, match=re.escape(message)):
            resolve()
