"""One set of checks that every task, input kind and model kind has to pass. A new one adds a row to `CASES`."""

import base64
import json
import shutil
import sys
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from projects import ROOT, Project, long, prepare, standalone, training_alone
from starlette.testclient import TestClient

import steadfit
from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.score.score import score
from steadfit.commands.serve import application
from steadfit.inputs.registry import INPUT_KINDS
from steadfit.models.registry import KINDS
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.served import Served
from steadfit.networks import pretrained as backbone
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import growth, stage
from steadfit.tasks.registry import TASKS
from steadfit.tracking.model import requirements, save_mlflow_model

pytestmark = pytest.mark.slow

TINY_BACKBONE = {"model": {"backbone": "test_vit.r160_in1k"}, "image_size": 32}
RIVALS = {"forest": {"trees": 10}, "boosting": {"rounds": 15, "lr": 0.3}}
RECIPES = {
    "dense": {"steps": 60, "model": {"hidden": [16]}, "optimizer": {"lr": 0.02}},
    "cnn": {"steps": 40, "model": {"channels": [4], "hidden": []}, "optimizer": {"lr": 0.02}},
    "resnet": {"steps": 40, "model": {"channels": [4, 8]}, "optimizer": {"lr": 0.02}},
    "logistic": {},
    "forest": {"model": RIVALS["forest"]},
    "boosting": {"model": RIVALS["boosting"]},
    "blend": {"steps": 60, "model": {"hidden": [16]}, "blend": RIVALS},
    "probe": TINY_BACKBONE,
    "pretrained": TINY_BACKBONE | {"steps": 2},
}
CASES = [
    *((task, "table", recipe) for task in TASKS for recipe in ("dense", "logistic", "forest", "boosting", "blend")),
    *(("classification", "image", recipe) for recipe in RECIPES),
    *(("regression", "image", recipe) for recipe in ("cnn", "boosting", "probe", "pretrained")),
    *(("multilabel", "image", recipe) for recipe in ("cnn", "probe", "pretrained")),
]
WITHOUT_TORCH = {"logistic", "forest", "boosting"}
# `make test` takes these, which have each recipe, and each pair among the tasks, the input kinds and training with or
# without torch. `make long` takes the others.
QUICK = [
    *(("classification", "table", recipe) for recipe in ("dense", "forest")),
    ("regression", "table", "blend"),
    ("multilabel", "table", "logistic"),
    *(("classification", "image", recipe) for recipe in ("cnn", "resnet", "pretrained")),
    ("regression", "image", "boosting"),
    ("multilabel", "image", "probe"),
]
EXAMPLES, NEW = 240, 12


def classes(random, count):
    """Each example's target, and a number from 0 to 2 that tells it."""
    signal = random.integers(0, 3, count)
    return np.array(["ash", "birch", "cedar"])[signal], signal


def numbers(random, count):
    signal = random.integers(0, 3, count)
    return np.exp(5 + 1.2 * signal + random.normal(0, 0.2, count)).round(1), signal


def labels(random, count):
    signal = random.integers(0, 3, count)
    return np.array(["", "fruit;shade", "shade;timber"])[signal], signal


def write_table(name, targets, signal, random):
    columns = {
        "height": np.where(random.random(len(signal)) < 0.05, np.nan, random.normal(signal, 0.3).round(3)),
        "soil": np.array(["clay", "loam", "sand"])[(signal + (random.random(len(signal)) < 0.3)) % 3],
        "pests": [
            ";".join(np.array(["Moth", "Mite", "Deer"])[found]) for found in random.random((len(signal), 3)) < 0.6
        ],
        "tree": targets,
    }
    pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    return {"source": f"{name}.csv", "target": "tree"}


def write_images(name, targets, signal, random):
    in_folders = name.startswith("classification")
    for index, (target, channel) in enumerate(zip(targets, signal, strict=True)):
        pixels = random.integers(0, 180, (8, 8, 3)) + 70 * np.eye(3)[channel]
        (path := Path(name, target if in_folders else "all", f"{index}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    if not in_folders:
        pd.DataFrame({"file": [f"{n}.png" for n in range(len(targets))], "label": targets}).to_csv(
            f"{name}/labels.csv", index=False
        )
    return {"source": name} | ({"labels": "labels.csv", "target": "label"} if name.startswith("multilabel") else {})


class New(NamedTuple):
    """The same new examples, in each form."""

    path: Path
    request: pd.DataFrame
    feed: dict


def new_rows(name):
    rows = pd.read_csv(f"{name}.csv").drop(columns="tree")
    texts = {column: rows[column].fillna("").to_numpy(object) for column in ("soil", "pests")}
    return New(Path(f"{name}.csv"), rows, {"height": rows["height"].to_numpy(), **texts})


def new_images(name):
    files = sorted(Path(name).glob("*/*.png"))
    request = pd.DataFrame({"image": [base64.b64encode(file.read_bytes()).decode() for file in files]})
    return New(Path(name), request, {"image": np.stack([Image.open(file) for file in files])})


TARGETS = {"classification": classes, "regression": numbers, "multilabel": labels}
INPUTS = {"table": (write_table, new_rows), "image": (write_images, new_images)}


def unpublished_weights(name, size):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return timm.create_model(name, num_classes=0, img_size=size).state_dict()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, request):
    """Each case that is to be tested is trained on data with a signal, and on data whose targets are noise."""
    chosen = {
        item.callspec.id for item in request.session.items if item.module is request.module and item.name[-1] == "]"
    }
    folder, datasets, runs = tmp_path_factory.mktemp("checks"), {}, {}
    shutil.copytree(ROOT / "conf", folder / "conf")
    with training_alone(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(backbone, "_published_weights", unpublished_weights)
        patch.setattr(growth, "DRAWS", 1)  # so that each case draws its learning curve too
        for task, kind, recipe in (case for case in CASES if case in QUICK or "-".join(case) in chosen):
            if (name := f"{task}-{kind}") not in datasets:
                random, write = np.random.default_rng(0), INPUTS[kind][0]
                targets, signal = TARGETS[task](random, EXAMPLES)
                settings = {"split": {"folds": 2}} | ({"task": task} if task == "multilabel" else {})
                datasets[name] = write(name, targets, signal, random) | settings
                noise = write(f"{name}-noise", random.permutation(targets), signal, random)
                datasets[f"{name}-noise"] = noise | settings
                write(f"{name}-new", *TARGETS[task](random, NEW), random)
            for dataset in (name, f"{name}-noise"):
                runs[f"{dataset}-{recipe}"] = {"dataset": dataset, "recipe": recipe, "seeds": [0]} | RECIPES[recipe]
        prepare(datasets, runs)
        for run in runs:
            stage.train(run)
            evaluate(run)
        compare()
    return folder


@pytest.fixture
def project(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the source
    monkeypatch.setattr(backbone, "_published_weights", unpublished_weights)


each_case = pytest.mark.parametrize(
    ("task", "kind", "recipe"), [case if case in QUICK else long(*case) for case in CASES]
)


def compared(dataset, recipe):
    return json.loads(Path("reports/comparison.json").read_text())[dataset]["scores"][f"{dataset}-{recipe}"]


def test_the_quick_cases_have_every_recipe_and_every_pair():
    def pairs(cases):
        return {pair for task, kind, recipe in cases for pair in combinations((task, kind, recipe in WITHOUT_TORCH), 2)}

    assert pairs(QUICK) == pairs(CASES)
    assert {recipe for *_, recipe in QUICK} == {*RECIPES}


def test_the_cases_cover_every_task_input_kind_and_model_kind(project):
    manifests = [read_manifest(paths.MODELS / "-".join(case)) for case in QUICK]
    assert {(manifest.task, manifest.inputs[0].kind) for manifest in manifests} == {
        (a, b) for a in TASKS for b in INPUT_KINDS
    }
    assert {manifest.model.kind for manifest in manifests} == {*KINDS, "blend"}
    assert {manifest.model.target for manifest in manifests} == {
        target for kind in KINDS.values() for target in kind.arguments
    }


@each_case
def test_it_learns_a_signal_and_finds_chance_on_noise(project, task, kind, recipe):
    signal, noise = compared(f"{task}-{kind}", recipe), compared(f"{task}-{kind}-noise", recipe)
    assert (signal["at_chance"], noise["at_chance"]) == (False, True)
    assert signal["low"] > noise["high"] if task != "regression" else signal["high"] < noise["low"]


@each_case
def test_the_saved_model_is_the_one_that_was_validated(project, task, kind, recipe):
    manifest = read_manifest(paths.MODELS / (run := f"{task}-{kind}-{recipe}"))
    loaded = json.loads((paths.RUN_REPORTS / run / paths.METRICS).read_text())["val"]
    assert loaded["loss"] == pytest.approx(manifest.kept(0).val_loss, rel=1e-3, abs=1e-6)
    # Micro F1 over all folds is no exact mean of theirs.
    power = 2 if manifest.metric == "rmse" else 1
    assert loaded[manifest.metric] ** power == pytest.approx(
        np.mean([fit.val_score**power for fit in manifest.fits]), rel=1e-2 if task == "multilabel" else 1e-5
    )


@each_case
def test_it_answers_alike_in_every_way(project, task, kind, recipe):
    import mlflow

    run, new = f"{task}-{kind}-{recipe}", INPUTS[kind][1](f"{task}-{kind}-new")
    out, bundle = Path("answers", run), paths.MODELS / run
    predict(run, [new.path], out / "predict.csv", None, "utf-8")
    expected = pd.read_csv(out / "predict.csv", keep_default_na=False)
    values = expected.filter(regex="^p_").join(expected.filter(["predicted", "low", "high"]).select_dtypes("number"))
    chosen = expected["predicted"].tolist()
    # A backbone's float32 features differ in their last bits with the batch, and a number's unit enlarges that.
    close = 2e-6 * max(1, values.max(axis=None))
    chosen = chosen if task != "regression" else pytest.approx(chosen, abs=close)
    assert values.shape == (NEW, Served(bundle).task.answer_width) and expected["predicted"].nunique() > 1

    score(run, new.path, out / "score")
    served = TestClient(application(Served(bundle))).post(
        "/invocations", content=new.request.to_csv(index=False), headers={"Content-Type": "text/csv"}
    )
    save_mlflow_model(bundle, out / "logged")
    export(run, out / "export")
    ways = {
        "export": Served(out / "export").predict(new.request),
        "score": pd.read_csv(out / "score/predictions.csv", keep_default_na=False),
        "serve": pd.DataFrame(served.json()["predictions"]),
        "MLflow": mlflow.pyfunc.load_model(str(out / "logged")).predict(new.request),
    }
    for way, answers in ways.items():
        assert answers["predicted"].tolist() == chosen, way
        assert way == "score" or answers["unfamiliar"].tolist() == expected["unfamiliar"].tolist(), way
        np.testing.assert_allclose(answers[values.columns], values, atol=close, rtol=1e-5, err_msg=way)

    model = steadfit.load(run)

    def named(answers):
        return [";".join(model.classes_[row]) for row in np.array(answers)] if answers.ndim > 1 else answers.tolist()

    assert named(model.predict(new.path)) == chosen
    in_full = model.predict_interval if task == "regression" else model.predict_proba
    np.testing.assert_allclose(in_full(new.path), values, atol=close, rtol=1e-5)
    found = onnxruntime.InferenceSession(out / "export/model.onnx").run(None, new.feed)
    predicted = found[0] if task == "regression" else found.pop()
    assert named(model.classes_[predicted] if task == "classification" else predicted) == chosen
    np.testing.assert_allclose(np.column_stack(found), values, atol=1e-4, rtol=1e-4)


def test_a_logged_model_requires_only_what_it_needs_and_pins_all_of_it(project):
    needed = {
        case: dict(line.split("==") for line in requirements(read_manifest(paths.MODELS / "-".join(case))))
        for case in QUICK
    }
    assert all(("torch" in needed[case]) == (case[2] in ("cnn", "resnet", "probe", "pretrained")) for case in QUICK)
    assert all(("timm" in needed[case]) == (case[2] in ("probe", "pretrained")) for case in QUICK)


@pytest.mark.parametrize("run", ["regression-table-blend", long("regression-image-boosting")])
def test_a_logged_model_answers_with_only_its_requirements(project, run):
    save_mlflow_model(paths.MODELS / run, logged := Path("answers", f"{run}-alone"))
    name, kind = f"{run.rpartition('-')[0]}-new", run.split("-")[1]
    INPUTS[kind][1](name).request.to_csv(logged / "new.csv", index=False)
    answer = f"mlflow.pyfunc.load_model('{logged}').predict(pandas.read_csv('{logged}/new.csv'))"
    (logged / "answer.py").write_text(f"import mlflow, pandas\nprint({answer})")
    assert "predicted" in Project(Path()).run(*standalone(logged, "answer.py", unwanted={"torch", "dvc"}))


@each_case
def test_it_explains_its_answers(project, task, kind, recipe):
    model, new = steadfit.load(f"{task}-{kind}-{recipe}"), INPUTS[kind][1](f"{task}-{kind}-new")
    if kind == "image":
        heat = model.explain(new.feed["image"][:2])
        assert heat.shape == (2, 8, 8) and np.isfinite(heat).all() and np.ptp(heat) > 0
        return
    pushes = model.explain(new.path, *([] if task == "regression" else model.classes_[:1]))
    answers = model.predict(new.path) if task == "regression" else model.predict_proba(new.path).iloc[:, 0]
    np.testing.assert_allclose(pushes.sum(axis=1) + pushes.attrs["typical"], answers, rtol=1e-4, atol=1e-6)
    assert pushes.abs().mean().idxmin() == "pests"
