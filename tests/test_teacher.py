"""A student learns its teacher's answers, hears nothing of its fold's test, and ships as one small network."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import IRIS, ONE_SPLIT, assert_export_answers_alike, long, prepare, write_params

from steadfit import paths
from steadfit.commands.staleness import Project
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.table.names import HIDDEN
from steadfit.models import fit_store, teacher
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.schema.run import RunSettings
from steadfit.stages.compare.stage import compare
from steadfit.stages.configure.stage import resolve
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train
from steadfit.stages.train.teacher import teacher_of

FOREST = {"dataset": "d", "recipe": "forest", "seeds": [0], "model": {"trees": 20}}
SMALL = {"dataset": "d", "recipe": "small", "teacher": "big", "seeds": [0], "steps": 150, "accelerator": "cpu"}
SMALL |= {"model": {"hidden": [32]}, "validate_every": 50}
TABLE = {"source": "table.csv", "target": "y", "split": {"folds": 3}}


@pytest.fixture(autouse=True)
def fitted(untracked, monkeypatch):
    """The kind of model of each fit that is really trained."""
    monkeypatch.delenv(fit_store.RETRAIN)
    monkeypatch.setattr(teacher, "MADE_UP_ROWS", 2000)
    for module in ("stage", "grid"):
        monkeypatch.setattr(f"steadfit.stages.train.{module}.log_run", mock.Mock())
    kinds, fit = [], fitting.fit

    def counted(estimator, *others):
        kinds.append(estimator.spec.kind)
        return fit(estimator, *others)

    monkeypatch.setattr(fitting, "fit", counted)
    return kinds


def rows(target, count=450, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 3)).round(3), columns=[*"abc"])
    frame["colour"] = random.choice(["red", "green", "blue"], count)
    signal = frame.a + frame.b.abs() + (frame.colour == "red") - 1 + random.normal(0, 0.4, count)
    by_target = {
        "classes": np.where(signal > 0, "yes", "no"),
        "number": signal.round(3),
        "labels": np.where(signal > 0, "up;", "down;") + np.where(frame.b > 0, "left", "right"),
        "noise": random.choice(["yes", "no"], count),
    }
    return frame.assign(y=by_target[target])


def scored(run, page=False):
    train(run)
    with mock.MagicMock() if page else mock.patch("steadfit.stages.evaluate.stage.run_page", return_value=""):
        evaluate(run)
    return json.loads((paths.RUN_REPORTS / run / paths.METRICS).read_bytes())


@pytest.mark.parametrize(
    ("target", "metric"), [("classes", "log_loss"), ("number", "rmse"), long("labels", "log_loss")]
)
def test_a_student_comes_near_its_teacher_and_ships_as_one_network(target, metric, command):
    rows(target).to_csv("table.csv", index=False)
    goal = {"threshold": {"recall": 0.9}} if target == "classes" else {}
    dataset = TABLE | {"task": "multilabel" if target == "labels" else "auto"}
    prepare({"d": dataset}, {"big": FOREST, "small": SMALL | goal | {"baseline": "big"}})
    small, big = scored("small", page=True), scored("big")
    assert small["test"][metric] < 1.15 * big["test"][metric] and small["megabytes"] < big["megabytes"] / 10

    new = rows(target, 1500, seed=1)
    new.to_csv("new.csv", index=False)
    assert len(Predictor(paths.MODELS / "small").folds) == 1
    command("score", "small", "new.csv", "--out", "scored")
    on_new = json.loads(Path("scored/metrics.json").read_bytes())
    assert on_new[metric] < 1.15 * small["test"][metric]
    if target == "number":
        assert 0.86 < on_new["coverage"] < 0.96
    elif goal:
        assert on_new["recall"] > 0.85 and on_new["ece"] < 0.06
    new.head(2).assign(a=[0, 1000]).to_csv("odd.csv", index=False)
    command("predict", "small", "odd.csv", "--out", "answers.csv")
    assert pd.read_csv("answers.csv")["unfamiliar"].tolist() == [False, True]
    new.head(3).to_csv("few.csv", index=False)
    command("explain", "small", "few.csv", "--out", "explained")
    assert_export_answers_alike("small", "new.csv", 1e-4)

    compare()
    costs = json.loads(paths.answer_times("small").read_bytes())
    assert 0 < costs["one_ms"] < costs["thousand_ms"]
    assert "1,000 answers, ms" in Path("reports/index.html").read_text(encoding="utf-8")


def test_on_noise_it_scores_chance_though_its_teacher_knows_its_training_rows_by_heart():
    frame = rows("noise", 600)
    pd.concat([frame, frame.assign(y="")]).to_csv("table.csv", index=False)
    prepare({"d": TABLE}, {"big": FOREST | {"model": {"trees": 20, "min_leaf": 1}}, "small": SMALL})
    assert scored("small")["test"]["accuracy"] < 0.56


def lessons(dataset, big=FOREST):
    prepare({"d": dataset}, {"big": big, "small": SMALL})
    settings, store = RunSettings.read(paths.run_config("small")), Store(paths.PROCESSED / "d")
    return fitting.prepare(settings, store, teacher_of(settings, store))[1].lessons


def test_a_lesson_has_nothing_of_a_held_out_example_its_copies_or_its_group():
    frame = rows("classes", 240).assign(patient=np.arange(240) // 4)
    others = rows("classes", 100, seed=1).assign(y="")
    copies = frame.head(40).assign(y="", patient=np.arange(40) + 1000)
    relatives, strangers = others[:60].assign(patient=np.arange(60)), others[60:].assign(patient=np.arange(40) + 2000)
    strangers.loc[99, "colour"] = "Maria Lopez"
    pd.concat([frame, copies, relatives, strangers]).to_csv("table.csv", index=False)
    found = lessons(TABLE | {"group": "patient"})
    store = found.folds.store
    assert b"Lopez" not in b"".join(path.read_bytes() for path in store.folder.iterdir())
    for number in range(3):
        x, answers, _ = found.of(number)
        is_trained = store.folds[number] == 0
        heard = [frame.a[is_trained], copies.a[is_trained[:40]], relatives.a[is_trained[::4]], strangers.a]
        real = len(answers) - teacher.MADE_UP_ROWS
        assert x[:real, 0] == pytest.approx(np.concatenate(heard).clip(heard[0].min(), heard[0].max()))
        assert (
            x[:real, 0].min() <= x[real : len(answers), 0].min() <= x[real : len(answers), 0].max() <= x[:real, 0].max()
        )
        assert (x[:, 3:].sum(axis=1) <= 1).all() and np.isin(x[:, 3:], [0, 1]).all()
    assert len(found.of(None).answers) == 240 + 140 + teacher.MADE_UP_ROWS


def stored(labelled, unlabelled, **dataset):
    pd.concat([labelled, unlabelled.assign(y="")]).to_csv("table.csv", index=False)
    prepare({"d": TABLE | dataset}, {"big": FOREST})
    return Store(paths.PROCESSED / "d")


def test_a_patient_who_returns_only_among_the_unlabelled_rows_is_not_heard_while_held_out():
    patients = [f"P{number:04}" for number in range(150)]
    store = stored(*(rows("classes", 150, seed).assign(patient_id=patients) for seed in (0, 1)))
    assert np.array_equal(store.unlabelled_folds, store.folds == 0)


def test_rows_that_are_equal_by_nature_do_not_tie_new_groups_to_held_out_ones():
    def visits(seed):
        frame = rows("classes", 300, seed)
        return frame.assign(**frame[[*"abc"]].round().clip(-1, 1), patient=1000 * seed + np.arange(300) // 3)

    assert stored(visits(0), visits(1), group="patient").unlabelled_folds.mean() == 1


def test_an_unlabelled_row_keeps_its_known_tags_and_can_be_excluded():
    labelled = rows("classes", 120).assign(tags=["wifi;pool", "gym", "wifi;bar"] * 40)
    unlabelled = rows("classes", 3, seed=1).assign(tags=["gym;pool", "gym;Maria Lopez", "bar"])
    store = stored(labelled, unlabelled, types={"tags": "tags"}, exclude=["row 124"])
    assert store.unlabelled["tags"].tolist() == ["gym;pool", f"gym;{HIDDEN}"]


def test_the_audit_says_why_no_unlabelled_row_can_be_used():
    store = stored(rows("classes", 120), rows("classes", 30, seed=1).assign(b="pending"))
    [message] = [each.message for each in store.audit.findings if each.kind == "unlabelled_examples"]
    assert "cannot use" in message and '"b"' in message and not store.unlabelled_folds.size


def test_a_mistyped_unlabelled_cell_gets_no_absurd_answer():
    frame, others = rows("number", 150), rows("number", 30, seed=1).assign(y="")
    others.loc[0, "a"] = 99999
    pd.concat([frame, others]).to_csv("table.csv", index=False)
    answers = lessons(TABLE, big={"dataset": "d", "recipe": "logistic"}).of(0).answers
    assert np.abs(answers).max() < 2 * frame.y.abs().max()


def test_a_folds_student_is_the_same_whatever_its_test_examples_hold():
    rows("classes").to_csv("table.csv", index=False)
    before = lessons(TABLE).of(0)
    store = Store(paths.PROCESSED / "d")
    x, y, test = np.array(np.load(store.folder / "x.npy")), store.y.copy(), store.rows("test")
    x[test, :3], y[test] = -x[test, :3], 1 - y[test]
    np.save(store.folder / "x.npy", x), np.save(store.folder / "y.npy", y)
    with mock.patch.dict("os.environ", STEADFIT_RETRAIN="1"):
        found = lessons(TABLE)
    assert all(map(np.array_equal, before, found.of(0)))


def test_unlabelled_images_are_heard_unless_they_copy_a_held_out_one():
    random = np.random.default_rng(0)
    pictures = {}
    for name in [f"{label}/{n}" for label in ("dark", "light") for n in range(20)] + [
        f"unlabelled/{n}" for n in range(9)
    ]:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        pictures[name] = random.integers(0, 128, (16, 16, 3), np.uint8) + np.uint8(100 * name.startswith("light"))
        Image.fromarray(pictures[name]).save(f"photos/{name}.png")
    for number in range(20):
        Image.fromarray(pictures[f"dark/{number}"]).save(f"photos/unlabelled/copy-{number}.bmp")
    Path("photos/unlabelled/broken.png").write_text("no image")
    student = {"dataset": "d", "recipe": "cnn", "teacher": "big", "seeds": [0], "steps": 20, "model": {"channels": [4]}}
    prepare({"d": {"source": "photos"} | ONE_SPLIT}, {"big": FOREST, "small": student})
    store = Store(paths.PROCESSED / "d")
    heard = {image.tobytes() for image in store.unlabelled[store.unlabelled_folds[0]]}
    trained = [name.removesuffix(".png") for name in store.examples["example"][store.rows("train")]]
    expected = [name for name in pictures if name.startswith("unl") or (name.startswith("dark") and name in trained)]
    assert heard == {pictures[name].tobytes() for name in expected}
    assert scored("small")["test"]["accuracy"] == 1 and not read_manifest(paths.MODELS / "small").ships_one


def test_the_teacher_is_trained_once_and_an_edit_to_it_retrains_the_student(fitted):
    def kinds(runs, *order):
        prepare({"d": IRIS}, runs)
        fitted.clear()
        for run in order:
            train(run)
        return [*fitted]

    assert kinds({"big": FOREST, "small": SMALL}, "small", "big") == ["forest", "network"]
    assert kinds({"other": FOREST, "small": SMALL | {"teacher": "other"}}, "other", "small") == []
    edited = {"other": FOREST | {"model": {"trees": 5}}, "small": SMALL | {"teacher": "other"}}
    assert kinds(edited) == [] and Project().run_change("small") == "its teacher has changed"
    assert kinds(edited, "other", "small") == ["forest", "network"]


@pytest.mark.long
def test_a_grid_can_teach_and_can_ask_whether_a_teacher_helps():
    rows("classes").to_csv("table.csv", index=False)
    big = FOREST | {"grid": {"model.min_leaf": [1, 20]}}
    prepare({"d": TABLE}, {"big": big, "small": SMALL | {"grid": {"teacher": [None, "big"]}}})
    assert scored("small", page=True)["test"]["accuracy"] > 0.8
    assert_export_answers_alike("small", "table.csv", 1e-4)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (
            {"small": SMALL | {"teacher": "bigg"}},
            'runs.small.teacher must name another run on the dataset d. Did you mean "big"',
        ),
        ({"small": SMALL | {"dataset": "e"}}, "another run on the dataset e"),
        ({"small": SMALL, "big": SMALL | {"teacher": "small"}}, "goes in a circle"),
        ({"small": FOREST | {"teacher": "big"}}, "needs a single network"),
        ({"small": SMALL | {"loss": "hinge"}}, "`loss: hinge` cannot take"),
        ({"small": SMALL | {"max_time": "1m"}}, "cannot be combined with `max_time`"),
    ],
)
def test_mistakes_are_named(workspace, runs, message):
    write_params(workspace, {"d": IRIS, "e": IRIS}, {"big": FOREST} | runs)
    with pytest.raises(UserError, match=message):
        resolve()
