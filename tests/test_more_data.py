"""`train_share`, the forecast of more data, `suggest` and `predict --sort`."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from image_samples import photo
from PIL import Image
from projects import ONE_SPLIT, ROOT, contents, prepare

from steadfit import paths
from steadfit.commands import suggest as suggesting
from steadfit.commands.predict import predict
from steadfit.commands.sorting import folder_names
from steadfit.commands.suggest import pick
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import Predictions
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.numbers import RMSE
from steadfit.models.shares import with_share
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.wording import more_data
from steadfit.schema.model import Growth
from steadfit.schema.run import RunSettings
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting, growth, stage
from steadfit.stages.train.growth import forecast

TARGETS = {"classes": {"target": "kind"}, "number": {"target": "size"}, "labels": {"target": ["up", "right"]}}
COLOURS = {"../red": (200, 40, 40), "unsure": (40, 200, 40), "blue": (40, 40, 200)}


def points(count, seed=0):
    """The classes meet where `a` is 0, and the size is the less certain the larger `b` is."""
    random = np.random.default_rng(seed)
    a, b, noise, other = random.normal(size=(4, count)).round(4)
    targets = {"kind": np.where(a + 0.3 * noise > 0, "yes", "no"), "size": (a + np.exp(b) * noise / 3).round(3)}
    return pd.DataFrame({"a": a, "b": b, **targets, "up": 1 * (a + noise / 3 > 0), "right": 1 * (b + other / 3 > 0)})


def prepared(frame, task="classes", run=None, **entry):
    unused = {"kind", "size", "up", "right"} - {*np.atleast_1d(TARGETS[task]["target"])}
    frame.drop(columns=[*unused]).to_csv("t.csv", index=False)
    runs = {"a": {"dataset": "d", "recipe": "logistic", "seeds": [0]} | (run or {})}
    prepare({"d": {"source": "t.csv"} | TARGETS[task] | ONE_SPLIT | entry}, runs)
    return Store(paths.PROCESSED / "d")


def train(run="a"):
    """The stage without MLflow."""
    settings, store = RunSettings.read(paths.run_config(run)), Store(paths.PROCESSED / "d")
    estimator, folds = fitting.prepare(settings := settings.for_task(store.info.task), store)
    fits = {(0, fold): fitting.fit(estimator, folds, 0, fold, stage.Monitor()) for fold in range(len(folds))}
    stage.save_model(paths.MODELS / run, settings, estimator, folds, fits)
    return read_manifest(paths.MODELS / run)


def suggested(pool, count):
    pool.to_csv("pool.csv", index=False)
    suggesting.suggest("a", Path("pool.csv"), count, Path("picks.csv"), None, "utf-8")
    picks = pd.read_csv("picks.csv")
    return picks, pool.iloc[picks["example"].str.extract(r"(\d+)")[0].astype(int) - 2]


def test_shares_are_nested_and_stratified_and_keep_the_held_out_examples(workspace):
    frame = points(600)
    frame.loc[:14, "kind"] = "rare"
    store = prepared(pd.concat([frame, frame[100:130]]), split={"folds": 3})
    twins = pd.DataFrame(store.x).groupby(["a", "b"]).ngroup().to_numpy()
    for fold in range(3):
        larger = whole = store.rows("train", fold)
        for share in (0.5, 0.2, 0.01):
            part = with_share(store, share)
            rows = part.rows("train", fold)
            assert {*rows} < {*larger} and np.bincount(store.y[rows], minlength=3).all()
            assert np.bincount(store.y[rows]) == pytest.approx(share * np.bincount(store.y[whole]), abs=2)
            assert not {*twins[rows]} & {*twins[np.setdiff1d(whole, rows)]}
            assert all((part.rows(split, fold) == store.rows(split, fold)).all() for split in ("val", "test"))
            larger = rows


def test_a_share_takes_whole_groups(workspace):
    store = prepared(points(600).assign(shop=[f"s{row % 40}" for row in range(600)]), group="shop")
    groups, taken = store.examples["group"], with_share(store, 0.5).rows("train")
    assert set(groups[taken].value_counts()) == {15} and abs(len(taken) - len(store.rows("train")) / 2) <= 30


@pytest.mark.parametrize("run", [{}, {"recipe": "dense", "epochs": 2, "encoder": None, "class_weights": "balanced"}])
def test_nothing_is_fitted_on_the_examples_left_out(workspace, run):
    words = np.random.default_rng(0).choice([f"word{'abcdefghij'[index]}" for index in range(10)], (200, 8))
    frame = points(200).assign(note=[*map(" ".join, words)])
    store = prepared(frame, run=run | {"batch_size": 8} if run else None, types={"note": "text"})
    whole = train()  # which fills the cache of heads
    prepared(frame, run=(run and run | {"batch_size": 8}) | {"train_share": 0.5}, types={"note": "text"})
    half, left_out = train(), np.setdiff1d(store.rows("train"), with_share(store, 0.5).rows("train"))
    assert len(Predictor(paths.MODELS / "a").seen) == 200 - len(store.rows("test")) - len(left_out)
    assert half.fits[0].history[-1].step == pytest.approx(whole.fits[0].history[-1].step / 2, abs=1)

    x, cells = np.load(store.folder / "x.npy"), store.cells.copy()
    x[left_out, :2] += 1000
    cells.loc[left_out, "note"] += " quite new words"
    np.save(store.folder / "x.npy", x)
    cells.to_parquet(store.folder / "cells.parquet")
    assert train() == half != whole


@pytest.mark.parametrize("share", [0, 50, True])
def test_a_share_lies_between_0_and_1(workspace, share):
    with pytest.raises(UserError, match="train_share"):
        prepared(points(50), run={"train_share": share})


@pytest.mark.parametrize("task", TARGETS)
def test_a_quick_model_gets_its_curve_from_validation_alone(workspace, monkeypatch, task):
    monkeypatch.setattr(growth, "DRAWS", 1)
    store = prepared(points(240), task)
    found = (manifest := train()).growth
    assert found.examples[-1] == len(store.rows("train")) and found.scores[-1] == manifest.fits[0].val_score
    evaluate("a")
    page = (paths.RUN_REPORTS / "a" / paths.PAGE).read_text("utf-8")
    assert '<section id="growth">' in page and more_data(manifest.measure, found) in page

    y, test = store.y.copy(), store.rows("test")
    y[test] = y[test][::-1]
    np.save(store.folder / "y.npy", y)
    assert train().growth == found
    prepared(points(240), task, {"train_share": 0.5})
    assert train().fits[0].val_score == pytest.approx(found.scores[-2], rel=0.01)


def test_a_slow_model_gets_no_curve(workspace, monkeypatch):
    prepared(points(240), run={"recipe": "forest", "model": {"trees": 5}})
    assert train().growth
    monkeypatch.setitem(growth.COSTS, "forest", (growth.BUDGET / 4, 0))
    assert train().growth is None


@pytest.mark.parametrize(("power", "words"), [(0.3, "should help"), (0, "hardly help")])
def test_the_forecast_follows_a_known_curve(power, words):
    examples, errors = np.array([100, 200, 400, 800.0]), np.random.default_rng(0).normal(size=500)
    answers = [Predictions(np.zeros(500), scaled[:, None], scaled) for scaled in np.outer(examples**-power, errors)]
    found = forecast(RMSE, examples, answers, np.arange(500))
    true = found.scores[-1] * (1 - 2**-power)
    assert found.gain == pytest.approx(true, rel=0.2, abs=1e-9) and found.low - 1e-9 <= true <= found.high + 1e-9
    assert words in more_data(RMSE, found) and "lower its RMSE" in more_data(RMSE, found)


def test_noise_is_rarely_taken_for_a_rising_curve():
    random, y, examples = np.random.default_rng(0), np.ones(200, int), np.array([100, 200, 400, 800.0])
    curves = ([Predictions(y, y, right) for right in random.random((4, 200)) < 0.8] for _ in range(200))
    found = [forecast(ACCURACY, examples, curve, np.arange(200)) for curve in curves]
    assert sum(gain.low > 0 for gain in found) <= 10 and min(gain.high for gain in found) > 0.01
    unclear = Growth(examples=[800], scores=[0.8], gain=0.01, low=0, high=0.031)
    assert more_data(ACCURACY, unclear).endswith("would probably raise its accuracy by 0 to 3.1 points.")


def test_picks_are_spread_over_the_unsure_examples():
    kinds = np.repeat(range(5), [8, 4, 4, 4, 30])  # from the least sure to the surest
    features = np.eye(5)[kinds] * [1, 1, 1, 1e4, 1]
    assert kinds[pick(-np.arange(50.0), features, 4)].tolist() == [0, 1, 2, 3]
    assert pick(np.arange(9.0), np.zeros((9, 2)), 3).tolist() == [8, 7, 6]


@pytest.mark.parametrize("task", TARGETS)
def test_suggest_picks_new_unsure_rows_with_the_columns_of_predict(workspace, monkeypatch, capsys, task):
    monkeypatch.setattr(growth, "DRAWS", 0)
    store = prepared(points(600), task)
    train()
    known, new = pd.DataFrame(store.x).take(store.rows("train")), points(400, 1)[["a", "b"]]
    junk = pd.DataFrame({"a": np.linspace(-0.01, 0.01, 30), "b": 1000})
    pool = pd.concat([known, junk, new, new], ignore_index=True)
    picks, rows = suggested(pool, 10)
    assert len(rows.merge(new).drop_duplicates()) == 10
    assert f"as the model was trained or validated on them: {len(known)}" in capsys.readouterr().out
    is_unsure = {"classes": rows.a.abs() < 0.25, "number": rows.b > 0.7, "labels": rows.abs().min(axis=1) < 0.15}
    assert is_unsure[task].sum() >= 7  # at random, about a fifth would be

    predict("a", [Path("pool.csv")], Path("all.csv"), None, "utf-8")
    pd.testing.assert_frame_equal(picks, picks[["example"]].merge(pd.read_csv("all.csv")))
    monkeypatch.setattr(suggesting, "CHUNK", 200)
    assert suggested(pool, 10)[0]["example"].equals(picks["example"])
    assert suggested(pd.concat([junk, new[:4]]), 6)[0]["unfamiliar"].tolist() == [False] * 4 + [True] * 2
    with pytest.raises(UserError, match="trained or validated on all of it"):
        suggested(known, 10)
    with pytest.raises(UserError, match="--count"):
        suggested(pool, 0)
    with pytest.raises(UserError, match="this model reads tables"):
        predict("a", [Path("pool.csv")], None, None, "utf-8", sort=Path("sorted"))


def save_tinted(path, colour, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.blend(photo(seed, 8, 8), Image.new("RGB", (8, 8), colour), 0.6).save(path)


def trained_on_photos(labels, **entry):
    """`labels` has each colour's cell."""
    for number, colour in enumerate([*COLOURS.values()] * 40):
        save_tinted(f"photos/{number}.png", colour, number)
    pd.DataFrame({"file": [f"{index}.png" for index in range(120)], "y": labels * 40}).to_csv(
        "photos/y.csv", index=False
    )
    dataset = {"source": "photos", "labels": "y.csv", "target": "y"} | ONE_SPLIT | entry
    prepare({"d": dataset}, {"a": {"dataset": "d", "recipe": "logistic", "seeds": [0]}})
    train()
    for number, colour in enumerate([*COLOURS.values()] * 2):
        save_tinted(f"new/{number}/same.png", colour, 200 + number)
    Image.new("RGB", (8, 8)).save("new/blank.png")


@pytest.fixture(scope="module")
def photo_project(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("photos")):
        shutil.copytree(ROOT / "conf", "conf")
        trained_on_photos([*COLOURS])
    return folder


@pytest.fixture
def photos(photo_project, workspace):
    shutil.copytree(photo_project, workspace, dirs_exist_ok=True)


def sort(folder="sorted", *inputs, min_confidence=None):
    predict("a", [*map(Path, inputs or ["new"])], None, None, "utf-8", min_confidence, sort=Path(folder))
    return contents(Path(folder))


def test_sort_copies_by_answer_and_overwrites_nothing(photos):
    given = contents(Path("new"))
    Path("sorted/blue").mkdir(parents=True)
    Path("sorted/blue/same.png").write_bytes(b"the user's own")
    names = [
        "_._red/same",
        "unsure (2)/same",
        "blue/same (2)",
        "_._red/same (2)",
        "unsure (2)/same (2)",
        "blue/same (3)",
    ]
    expected = {f"{name}.png": given[f"{number}/same.png"] for number, name in enumerate(names)}
    assert sort() == expected | {"blue/same.png": b"the user's own", "unfamiliar/blank.png": given["blank.png"]}

    Path("sorted/_._red/same.png").rename("sorted/blue/corrected.png")
    assert contents(Path("sorted")) == sort() and contents(Path("new")) == given
    assert {Path(name).parent.name for name in sort("strict", min_confidence=1)} == {"unsure", "unfamiliar"}


@pytest.mark.parametrize("folder", ["new", "new/sorted", "photos/sorted", ".", "linked", "elsewhere/x", "params.yaml"])
def test_sort_never_writes_among_the_data(photos, folder):
    Path("linked").mkdir()
    Path("linked/blue").symlink_to(Path("photos").resolve())
    Path("new/0").rename("elsewhere")
    Path("new/0").symlink_to(Path("elsewhere").resolve())
    before = contents(Path())
    with pytest.raises(UserError, match="--sort"):
        sort(folder)
    assert contents(Path()) == before


def test_suggest_passes_over_training_photos_and_blank_ones(photos):
    shutil.copy(
        f"photos/{Store(paths.PROCESSED / 'd').examples['example'][Store(paths.PROCESSED / 'd').rows('val')[0]]}", "new"
    )
    shutil.copy("new/0/same.png", "new/again.png")
    Path("new/broken.png").write_bytes(b"no image")
    suggesting.suggest("a", Path("new"), 6, Path("picks.csv"), None, "utf-8")
    assert sorted(pd.read_csv("picks.csv")["example"]) == [f"new/{number}/same.png" for number in range(6)]


def test_sort_copies_a_photo_once_for_each_label(workspace):
    trained_on_photos(["warm;loud", "loud", ""], task="multilabel")
    found = pd.Series([Path(name).parent.name for name in sort()]).value_counts()
    assert found.to_dict() == {"loud": 4, "warm": 2, "no label": 2, "unfamiliar": 1}


def test_each_class_gets_a_folder_of_its_own():
    classes = ["a/b", "a_b", "A_B", "..", "Unsure", "nul", "é" * 300, "é" * 301, "c:\\d"]
    names = folder_names(classes)
    assert [*names.values()][:6] == ["a_b (3)", "a_b", "A_B (2)", "__", "Unsure (2)", "nul (2)"]
    assert len({*names.values()}) == len(classes) and max(len(name.encode()) for name in names.values()) < 255
