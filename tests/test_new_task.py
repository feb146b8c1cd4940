"""A task that is defined outside the package, and only added to `TASKS`, works in every stage and command."""

import inspect
import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from projects import ONE_SPLIT, ROOT, prepare, training_alone

import steadfit
from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.score.score import score
from steadfit.errors import UserError
from steadfit.metrics.interface import mean_metric
from steadfit.models.trained.loader import read_manifest
from steadfit.report.dataset_page import write_dataset_page
from steadfit.schema.processed import TargetSpec
from steadfit.stages.compare.stage import compare
from steadfit.stages.configure.datasets import resolve_dataset
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.tasks.classification.task import Classification
from steadfit.tasks.interface import Task, Words
from steadfit.tasks.registry import TASKS

STEPS = mean_metric(
    "steps",
    "mean steps",
    lambda answers: np.abs(answers.predicted - answers.targets),
    best=0,
    worst=math.inf,
    decided=True,
)


class Ordinal(Classification):
    name = "ordinal"
    words = Words("grades", "Grade", "grades", "grader", "is right")
    metrics = choices = (*Classification.metrics, STEPS)

    def default_metric(self, counts):
        return STEPS


def write_grades(path, count, seed):
    """The noise is so strong that some answers are two grades off, and so the steps differ from the error rate."""
    random = np.random.default_rng(seed)
    grades = random.integers(1, 5, count)
    columns = {"size": random.normal(grades, 1).round(3), "shine": random.normal(size=count).round(3), "grade": grades}
    pd.DataFrame(columns).to_csv(path, index=False)


def mean_steps(answers):
    steps = (answers["label"] - answers["predicted"]).abs()
    assert steps.max() > 1
    return pytest.approx(steps.mean())


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new-task")
    shutil.copytree(ROOT / "conf", folder / "conf")
    with training_alone(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setitem(TASKS, Ordinal.name, Ordinal)
        write_grades("old.csv", 300, seed=0)
        write_grades("new.csv", 80, seed=1)
        dataset = {"source": "old.csv", "target": "grade", "task": "ordinal"} | ONE_SPLIT
        run = {"recipe": "logistic", "seeds": [0]}
        runs = {
            "good": run | {"dataset": "grades"},
            "blind": run | {"dataset": "grades", "ignore": ["size"]},
            "by-accuracy": run | {"dataset": "exact"},
        }
        prepare({"grades": dataset, "exact": dataset | {"metric": "accuracy"}}, runs)
        write_dataset_page("grades")
        for name in runs:
            train(name)
            evaluate(name)
        compare()
    return folder


@pytest.fixture
def project(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setitem(TASKS, Ordinal.name, Ordinal)


@pytest.mark.parametrize(("run", "metric"), [("good", "steps"), ("by-accuracy", "accuracy")])
def test_its_metric_is_the_default_and_is_always_reported(project, run, metric):
    manifest = read_manifest(paths.MODELS / run)
    assert (manifest.task, manifest.metric) == ("ordinal", metric)
    answers = pd.read_csv(paths.RUN_REPORTS / run / paths.PREDICTIONS)
    assert read_json(paths.RUN_REPORTS / run / paths.METRICS)["test"]["steps"] == mean_steps(answers)


def test_runs_are_ranked_by_its_metric(project):
    comparison = read_json("reports/comparison.json")["grades"]
    good, blind = comparison["scores"]["good"], comparison["scores"]["blind"]
    assert (comparison["metric"], comparison["leader"]) == ("steps", "good")
    assert good["low"] < good["test"] < good["high"] < blind["test"]
    assert (good["at_chance"], blind["at_chance"]) == (False, True)
    for page in (paths.REPORTS / paths.PAGE, paths.RUN_REPORTS / "good" / paths.PAGE):
        assert "mean steps" in page.read_text(encoding="utf-8")


def test_new_data_is_scored_by_its_metric(project):
    result = score("good", Path("new.csv"), Path("scored"), against="blind")
    assert result.metric is STEPS and result.against.difference.verdict == "better"
    assert read_json("scored/metrics.json")["steps"] == mean_steps(pd.read_csv("scored/predictions.csv"))


def test_it_answers_alike_from_the_command_from_python_and_from_onnx(project):
    predict("good", [Path("new.csv")], Path("answers.csv"), None, "utf-8")
    expected, rows = pd.read_csv("answers.csv")["predicted"].tolist(), pd.read_csv("new.csv")
    assert {*expected} == {1, 2, 3, 4}
    model = steadfit.load("good")
    assert model.predict(rows).tolist() == expected

    export("good", Path("export"))
    feed = {name: rows[name].to_numpy() for name in ("size", "shine")}
    _, indices = onnxruntime.InferenceSession("export/model.onnx").run(None, feed)
    assert model.classes_[indices].tolist() == expected
    card = Path("export/model-card.md").read_text(encoding="utf-8")
    assert "A grader with" in card and "| Grades | 1, 2, 3, 4 |" in card and "| Test mean steps |" in card


def test_its_metric_implies_it_and_suits_no_other_task(project):
    entry = {"source": "old.csv", "target": "grade", "metric": "steps"}
    assert resolve_dataset(entry)[0].task == "ordinal"
    with pytest.raises(UserError, match="for grades by `steps`"):
        resolve_dataset(entry | {"task": "classification"})


def test_it_may_be_named_for_a_source_that_can_only_have_classes(project):
    assert resolve_dataset({"source": "conf/source/digits.yaml", "task": "ordinal"})[0].task == "ordinal"


def test_a_steadfit_without_the_task_says_so(folder):
    with pytest.raises(UserError, match='the task "ordinal"'):
        steadfit.load(folder / paths.MODELS / "good")


@pytest.mark.parametrize("task_class", TASKS.values())
def test_every_task_declares_all_that_has_no_default(task_class):
    declared = inspect.get_annotations(Task)
    of_the_class = [name for name, annotation in declared.items() if annotation.startswith("ClassVar")]
    assert "form" in of_the_class and [name for name in of_the_class if not hasattr(task_class, name)] == []
    task = task_class(TargetSpec(task=task_class.name, classes=["a", "b"]))
    assert [name for name in declared if not hasattr(task, name)] == []


@pytest.mark.parametrize("task_class", TASKS.values())
def test_a_task_that_lacks_a_method_cannot_be_made(task_class):
    methods = {name: getattr(task_class, name) for name in Task.__abstractmethods__ - {"decide"}}
    with pytest.raises(TypeError, match="decide"):
        type("Unfinished", (Task,), methods)(TargetSpec(classes=["a", "b"]))
