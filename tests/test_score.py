"""`steadfit score`: its figures against scikit-learn's, its verdict against simulation, and what it must name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import HOSTILE, make_run, make_store
from PIL import Image
from projects import ONE_SPLIT, ROOT, prepare
from sklearn import metrics

from steadfit import paths
from steadfit.commands.score.answered import _by_chance
from steadfit.commands.score.score import score
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics.classes import ACCURACY, LOG_LOSS
from steadfit.models.trained.loader import open_weights, read_manifest
from steadfit.models.trained.weights import SEEN, save_with_weights
from steadfit.schema.processed import Labelling
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.statistics import intervals
from steadfit.statistics.verdicts import agreement
from steadfit.targets import Targets
from steadfit.tasks.classification.dataset import class_indices
from steadfit.tasks.registry import find_metric

NEW, OUT = Path("new.csv"), Path("out")
FORMAT_1 = ROOT / "tests/fixtures/format-1"


def handmade(classes, side=None, labelling=None, **settings):
    """A run that records its labelling and its training examples, as `train` has it."""
    store, folder = make_store("d", classes, 60, side=side), paths.MODELS / "run"
    make_run("run", "d", seeds=[0], **settings)
    manifest = read_manifest(folder)
    seen = store.kind.fingerprints(store.x, manifest.inputs)[np.r_[store.rows("train"), store.rows("val")]]
    by_fit = {(0, 0): open_weights(folder).of_fit(0, 0)}
    labelling = labelling or Labelling(target=None if side else "label")
    save_with_weights(folder, manifest.model_copy(update={"labelling": labelling}), by_fit, {SEEN: np.sort(seen)})
    return store


def new_rows(classes, size=80, signal=2.5):
    random = np.random.default_rng(5)
    y = random.integers(len(classes), size=size)
    x = random.normal(size=(size, len(classes))) + signal * np.eye(len(classes))[y]
    return pd.DataFrame(x, columns=[f"sign of {name}" for name in classes]).assign(label=np.array(classes)[y])


def scored(frame, run="run", **options):
    frame.to_csv(NEW, index=False)
    return score(run, NEW, **options)


def answers():
    return pd.read_csv(OUT / "predictions.csv", dtype={"label": str, "predicted": str})


def save_images(store, rows, name):
    for row in rows:
        (path := Path(name(row))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(store.x[row, ..., 0]).save(path)


@pytest.mark.slow
def test_a_trained_run_reads_new_rows_as_in_training_and_knows_its_own(untracked, capsys):
    rows = new_rows(["no", "yes"], 400, 1.5).assign(
        patient_id=[f"P{row // 4:03}" for row in range(400)], ward=["north", "south", "east", "west"] * 100
    )
    rows[:240].to_csv("old.csv", index=False)
    run = {"dataset": "d", "recipe": "logistic", "seeds": [0], "threshold": {"cost": 9}}
    prepare({"d": {"source": "old.csv", "target": "label", "positive": "no"} | ONE_SPLIT}, {"run": run})
    train("run")
    evaluate("run")
    saved = json.loads(Path("reports/runs/run/metrics.json").read_text())["test"]

    fresh = scored(rows[240:], out=OUT)
    found, written = answers(), json.loads((OUT / "metrics.json").read_text())
    assert list(written) == list(saved)
    assert ((found.predicted == "no") == (found.p_no > 0.1)).all()
    assert written["accuracy"] == pytest.approx((found.predicted == rows.label[240:].to_numpy()).mean())
    assert written["recall"] == pytest.approx(metrics.recall_score(found.label, found.predicted, pos_label="no"))
    assert written["roc_auc"] == pytest.approx(metrics.roc_auc_score(found.label == "no", found.p_no), abs=1e-4)
    assert (fresh.groups, fresh.seen.names, fresh.test.value) == (40, [], saved["cost_per_example_at_9"])
    assert fresh.agreement.verdict == "agrees"
    assert found.patient_id.tolist() == rows.patient_id[240:].tolist()

    flipped = rows[240:].assign(label=rows.label.map({"no": "yes", "yes": "no"}))
    assert scored(flipped).agreement.verdict == "worse"
    assert "That is worse than the run's test cost per example" in capsys.readouterr().out

    # Shuffled, respelt, and saved with fewer digits.
    store, mixed = Store(paths.PROCESSED / "d"), rows.sample(frac=1, random_state=0)
    mixed.assign(ward=mixed.ward.str.upper()).iloc[:, ::-1].to_csv(NEW, index=False, float_format="%.15g")
    result, seen = score("run", NEW, OUT), mixed.index.isin([*store.rows("train"), *store.rows("val")])
    found = answers()
    assert found.trained_on.tolist() == seen.tolist()
    assert result.seen.names == found.example[seen].tolist()
    costs = (found.label != found.predicted) * np.where(found.label == "no", 9, 1)
    assert result.seen.without.value == pytest.approx(costs[~seen].mean())
    assert result.agreement.value == pytest.approx(result.seen.without.value - saved["cost_per_example_at_9"])
    assert scored(mixed[seen]).agreement is None
    assert "the model was trained on every example" in capsys.readouterr().out


@pytest.mark.parametrize(("accuracy", "sizes"), [(0.8, (200, 60)), (0.97, (40, 400))])
def test_equal_accuracy_seldom_disagrees_and_a_large_drop_is_found(accuracy, sizes):
    def interval(right, size):
        sample = intervals.TestSet(ACCURACY, Targets.of("classes", np.zeros(size, int)))
        return sample.interval(sample.score((np.arange(size) >= right)[None].astype(int)))

    def verdicts(new_accuracy):
        random = np.random.default_rng(0)
        draws = [random.binomial(sizes[0], new_accuracy, 2000), random.binomial(sizes[1], accuracy, 2000)]
        new, test = (
            {right: interval(right, size) for right in set(counts)} for counts, size in zip(draws, sizes, strict=True)
        )
        return np.array([agreement(ACCURACY, new[a], test[b], [0]).verdict for a, b in zip(*draws, strict=True)])

    assert 0.005 < np.mean(verdicts(accuracy) != "agrees") <= 0.05
    assert np.mean(verdicts(accuracy - 0.25) == "worse") > 0.85


def test_a_higher_loss_is_worse_and_seeds_that_differ_widen_the_interval():
    new, test = intervals.Interval(0.5, 0.47, 0.53), intervals.Interval(0.4, 0.36, 0.44)
    found = agreement(LOG_LOSS, new, test, [0.4])
    assert (found.low, found.high, found.verdict) == (pytest.approx(0.05), pytest.approx(0.15), "worse")
    assert agreement(ACCURACY, new, test, [0.4]).verdict == "better"
    assert agreement(ACCURACY, new, test, [0.35, 0.45]).verdict == "agrees"


@pytest.mark.parametrize(
    ("classes", "labels", "indices", "unknown"),
    [
        (["1", "2"], ["01", "2.0", "3", "03"], [0, 1, 2, 2], ["03"]),
        (["<=50K", ">50K"], [">50K.", "<=50k"], [1, 0], []),
        (["01", "1"], ["1", "01", "001"], [1, 0, 2], ["001"]),
        (["AA", "Aa"], ["Aa", "AA", "aa"], [1, 0, 2], ["aa"]),
    ],
)
def test_labels_match_in_the_spellings_that_training_merges(classes, labels, indices, unknown):
    found = class_indices(labels, classes)
    assert (found[0].tolist(), found[1]) == (indices, unknown)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1", "log_loss", "roc_auc"])
def test_unknown_classes_are_mistakes_and_rows_with_no_label_are_named(workspace, capsys, metric):
    handmade(["0", "1"], metric=metric)
    rows = new_rows(["0", "1"])
    clean = scored(rows[5:])
    rows.loc[:4, "label"] = ["7", "7", "07", "", "NA"]
    result = scored(rows)
    assert list(result.scores) == list(clean.scores)
    assert result.scores["accuracy"] == pytest.approx(clean.scores["accuracy"] * 75 / 78)
    assert (result.scores[metric] > clean.scores[metric]) == (metric == "log_loss")
    interval = result.intervals[find_metric(metric)]
    assert interval.low < result.scores[metric] < interval.high
    assert metric != "balanced_accuracy" or interval.high < clean.intervals[find_metric(metric)].low
    assert (result.unknown, result.unlabelled) == ({"7": 3}, ["row 5", "row 6"])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("7 (3)", "row 5, row 6", "There is no saved test score"))


def test_a_row_that_cannot_be_read_is_named_and_the_others_keep_their_labels(workspace):
    handmade(["a", "b"])
    rows = new_rows(["a", "b"]).astype(str)
    expected = scored(rows.drop(index=3))
    rows.iloc[3, 0] = "oops"
    result = scored(rows, out=OUT)
    assert (result.scores, result.unreadable) == (expected.scores, ["row 5"])
    assert answers().example[2:4].tolist() == ["row 4", "row 6"]


@pytest.mark.parametrize("size", [1, 20])
def test_one_class_gets_its_accuracy(workspace, size):
    handmade(["a", "b"], metric="roc_auc")
    rows = new_rows(["a", "b"], signal=1).query("label == 'b'")[:size]
    result = scored(rows, out=OUT)
    assert (result.metric, result.absent) == (ACCURACY, ["a"])
    assert result.intervals[ACCURACY].value == (answers().predicted == "b").mean()


@pytest.mark.parametrize("labelling", [Labelling(target="label", group="who"), Labelling(target="label", series=True)])
def test_examples_that_come_together_widen_the_interval(workspace, labelling):
    handmade(["a", "b"])
    rows = new_rows(["a", "b"], 10, 1).assign(who=list("cdefghijkl"))
    rows = rows.loc[rows.index.repeat(20)]
    apart = scored(rows).intervals[ACCURACY]
    handmade(["a", "b"], labelling=labelling)
    together = scored(rows).intervals[ACCURACY]
    assert together.value == apart.value
    assert together.high - together.low > 3 * (apart.high - apart.low)


def test_rows_that_repeat_by_nature_are_not_taken_for_copies():
    third_repeats, pasted_twice = np.arange(300).clip(max=200), np.arange(150).repeat(2)
    assert _by_chance(np.arange(100) < 35, third_repeats, 0.1)
    assert not _by_chance(np.arange(100) < 70, third_repeats, 0.1)
    assert not _by_chance(np.arange(100) < 35, pasted_twice, 0)
    assert _by_chance(np.arange(100) < 1, np.arange(300), 0.1)
    assert not _by_chance(np.arange(100) < 1, np.arange(300), 1e-12)
    assert not _by_chance(np.arange(100) < 5, np.arange(300), 0.1)


@pytest.mark.parametrize("layout", ["new/{}/{}.png", "new/wrapper/{}/{}.png", "new/test/{}/{}.png"])
def test_a_folder_names_what_it_trained_on_and_what_it_left_out(workspace, layout):
    classes = ["cat", HOSTILE]
    store, rows = handmade(classes, side=4), [0, 70, *range(120, 140)]
    save_images(store, rows, lambda row: layout.format(classes[store.y[row]].upper(), row))
    save_images(store, [150], lambda row: layout.format("fox", row))
    save_images(store, [151], lambda row: "new/loose.png")
    Path(broken := layout.format("CAT", "broken")).write_text("no image")
    result = score("run", Path("new"), OUT)
    assert sorted(Path(name).stem for name in result.seen.names) == ["0", "70"]
    assert (result.unknown, result.unlabelled, result.unreadable) == ({"fox": 1}, ["new/loose.png"], [broken])
    found = answers().set_index(answers().example.map(lambda name: int(Path(name).stem)))
    assert found.label[rows].tolist() == [classes[label] for label in store.y[rows]]
    assert result.scores["accuracy"] == (found.label == found.predicted).sum() / 23
    page = (OUT / "index.html").read_text()
    assert HOSTILE not in page
    assert all(text in page for text in ("&lt;b&gt;", "Confusion matrix", "data:image/png", "fox (1)"))
    assert score("run", Path(layout.format("CAT", 0)).parent).absent == [HOSTILE]


def test_every_form_of_labelled_images_scores_alike(workspace):
    labelling = Labelling(target="kind", table="train.csv")
    store, rows = handmade(["a", "b"], side=8, labelling=labelling), list(range(115, 140))
    labels = pd.DataFrame({"kind": np.array(["a", "b"])[store.y[rows]]})
    save_images(store, rows, lambda row: f"folders/{'ab'[store.y[row]]}/{row}.png")
    expected = score("run", Path("folders"))

    save_images(store, rows, lambda row: f"flat/images/{row}.png")
    listed = labels.assign(file=[f"{row}.png" for row in rows])
    pd.concat([listed[::-1], listed[:1], pd.DataFrame({"kind": ["a"], "file": ["gone.png"]})]).to_csv("flat/l.csv")
    labels.assign(image=[Path(f"flat/images/{row}.png").read_bytes() for row in rows]).to_parquet("images.parquet")
    for path in ("flat", "flat/l.csv", "images.parquet"):
        result = score("run", Path(path))
        assert (result.scores, len(result.seen.names)) == (pytest.approx(expected.scores), 5)
        assert result.unreadable == ["flat/gone.png"] * path.startswith("flat")

    labels.join(pd.DataFrame(store.x[rows].reshape(-1, 64)).add_prefix("pixel")).to_csv(NEW, index=False)
    assert score("run", NEW, OUT).scores == pytest.approx(expected.scores)


def test_missing_labels_are_noticed_before_any_image_is_answered(workspace, monkeypatch):
    save_images(handmade(["a", "b"], side=4), range(3), lambda row: f"new/{row}.png")
    monkeypatch.setattr(
        "steadfit.models.trained.predictor.Predictor.values", lambda *_: pytest.fail("it answered first")
    )
    with pytest.raises(UserError, match="No image in new is in a class folder"):
        score("run", Path("new"))


def test_only_its_own_unedited_files_are_replaced_and_never_inside_the_source(workspace):
    store = handmade(["a", "b"], side=4)
    save_images(store, range(120, 126), lambda row: f"new/{'ab'[store.y[row]]}/{row}.png")
    for _ in range(2):
        score("run", Path("new"), OUT)
    (OUT / "metrics.json").unlink()
    (OUT / "index.html").write_text("mine")
    with pytest.raises(UserError, match=r"index\.html exists"):
        score("run", Path("new"), OUT)
    assert (OUT / "index.html").read_text() == "mine"
    assert not (OUT / "metrics.json").exists()
    with pytest.raises(UserError, match="holds your data"):
        score("run", Path("new"), Path("new/report"))
    assert not Path("new/report").exists()


def test_labels_that_cannot_be_scored_get_a_way_out(workspace):
    handmade(["a", "b"])
    rows = new_rows(["a", "b"])
    for frame, message in (
        (rows.drop(columns="label"), "has no column of true answers"),
        (rows.rename(columns={"label": "labels"}), 'no column "label". Did you mean "labels"'),
        (rows.assign(label=""), "has a label"),
        (rows.assign(label="c"), 'are "c", but the model\'s classes are "a", "b"'),
    ):
        with pytest.raises(UserError, match=message):
            scored(frame)


def test_a_model_of_format_1_needs_the_target_and_cannot_tell_what_it_saw(workspace, capsys):
    shutil.copytree(FORMAT_1 / "orders/model", "model")
    rows = pd.read_csv(FORMAT_1 / "orders/rows.csv", dtype=str, keep_default_na=False).assign(status="late")
    with pytest.raises(UserError, match='--target "status"'):
        scored(rows, "model")
    result, expected = scored(rows, "model", target="status", out=OUT), pd.read_csv(FORMAT_1 / "orders/answers.csv")
    assert result.scores["accuracy"] == (expected.predicted == "late").mean()
    np.testing.assert_allclose(answers().p_late, expected.p_late, atol=2e-6)
    assert answers().trained_on.isna().all()
    assert "cannot tell whether it was trained on" in capsys.readouterr().out


def test_a_model_that_loses_to_a_constant_answer_is_told_so(workspace, capsys):
    handmade(["a", "b"])
    rows = new_rows(["a", "b"])
    scored(rows)
    assert "Always answering" not in capsys.readouterr().out
    scored(rows.assign(label=["a"] * 70 + ["b"] * 10))
    assert 'Always answering "a" would do no worse here' in capsys.readouterr().out
