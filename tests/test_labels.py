"""Several labels: how they are read, split, fitted, decided and scored. test_checks.py runs every recipe on them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from projects import ONE_SPLIT, ROOT, long, prepare
from scipy.special import expit, logit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

import steadfit
from steadfit import paths
from steadfit.commands.predict import predict
from steadfit.commands.project.first_params import first_params
from steadfit.commands.score.score import score
from steadfit.commands.tune.study import tune
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.targets.labels import looks_like_lists, read_new_tags
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import Predictions
from steadfit.models.logistic import Sample, fit_labels
from steadfit.report.dataset_page import dataset_page
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.targets import Targets
from steadfit.tasks.multilabel.calibration import f1_thresholds, fit_calibration
from steadfit.tasks.registry import find_metric

NAMES = ["billing", "login", "on hold", "refund"]
TAGS = {"target": "tags", "task": "multilabel"}


def tickets(count, seed=0, noise=0.3):
    """The inputs, and a 0 or 1 for each of NAMES."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 4))
    y = x + random.normal(0, noise, x.shape) > [0, 0.5, 0.8, 1.2]
    return pd.DataFrame(x.round(3)).add_prefix("input"), y.astype(int)


def as_tags(y, write=";".join):
    return [write([name for name, present in zip(NAMES, row, strict=True) if present]) for row in y]


def prepared(frame, runs=None, **entry):
    if frame is not None:
        frame.to_csv("t.csv", index=False)
    runs = {
        name: {"dataset": "d", "seeds": [0]} | settings
        for name, settings in (runs or {"a": {"recipe": "logistic"}}).items()
    }
    prepare({"d": {"source": "t.csv"} | entry}, runs)
    store = Store(paths.PROCESSED / "d")
    return store, {finding.kind: finding for finding in store.audit.findings}


def write_photos(y):
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (len(y), 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/p{number:03}.png")
    return [f"p{number:03}.png" for number in range(len(y))]


@pytest.mark.parametrize("name", ["micro_f1", "macro_f1", "average_precision"])
@given(st.integers(0, 2**16))
def test_the_metrics_and_their_jackknives_equal_scikit_learn(name, seed):
    random, metric = np.random.default_rng(seed), find_metric(name, "multilabel")
    y, outputs = random.random((12, 4)) < [0.6, 0.5, 0.2, 0.05], random.normal(size=(12, 4)).round(1)
    y[:2, :2] = True
    answers = Predictions(y.astype(np.uint8), outputs, outputs > 0.5)
    if name == "average_precision":
        expected = reference.average_precision_score(y[:, y.any(axis=0)], outputs[:, y.any(axis=0)])
    else:
        scored = np.flatnonzero((y | answers.predicted).any(axis=0))
        expected = reference.f1_score(y, answers.predicted, labels=scored, average=name[:5])
    assert metric.score(answers) == pytest.approx(expected)
    groups = np.arange(12) if name == "average_precision" else np.arange(12) % 5
    without = [
        metric.score(Predictions(*(part[groups != group] for part in answers[:3]))) for group in np.unique(groups)
    ]
    assert metric.without(answers, groups) == pytest.approx(without)


@pytest.mark.parametrize(
    "write",
    [
        ",".join,
        " / ".join,
        " & ".join,
        lambda tags: f"[{', '.join(tags)}]",
        "; ".join,
        "|".join,
        str,
        json.dumps,
        lambda tags: ", ".join(tags[::-1]) or "None",
    ],
)
def test_a_column_of_tags_is_read_however_it_is_written(workspace, write):
    frame, y = tickets(200)
    store, found = prepared(frame.assign(tags=as_tags(y, write)), **TAGS)
    assert (store.info.task, store.info.classes) == ("multilabel", NAMES)
    assert np.array_equal(store.y, y)
    assert len(found["no_label"].items) == (y.sum(axis=1) == 0).sum() > 0


def test_lists_that_all_have_one_length_are_labels_too(untracked):
    frame, y = tickets(900)
    frame, y = frame.assign(tags=as_tags(y, list))[y.sum(axis=1) == 2], y[y.sum(axis=1) == 2]
    frame.to_json("t.jsonl", orient="records", lines=True)
    store, _ = prepared(None, source="t.jsonl", **TAGS, **ONE_SPLIT)
    assert np.array_equal(store.y, y)
    assert not [column for column in store.info.input.columns if column.name.startswith("tags")]
    train("a")
    assert score("a", Path("t.jsonl")).scores["examples"] == len(y)


@pytest.mark.parametrize("answers", [[1, 2, 3, 4, 5], ["benign", "malignant"]])
def test_several_raters_are_no_labels(workspace, answers):
    files, random = write_photos(tickets(60)[1]), np.random.default_rng(0)
    votes = [random.choice(answers, 3, replace=len(answers) < 3) for _ in files]
    rows = [(file, vote) for file, given in zip(files, votes, strict=True) for vote in given]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv("photos/l.csv", index=False)
    with pytest.raises(UserError, match="for several labels, set `task: multilabel`"):
        prepared(None, source="photos", labels="l.csv", target="label")


@pytest.mark.parametrize("words", [(1, 0), (True, False), ("Yes", "no"), ("x", ""), (1, -1), (1.0, 0.0)])
def test_a_column_for_each_label_is_read_however_it_is_written(workspace, words):
    frame, y = tickets(200)
    store, _ = prepared(frame.join(pd.DataFrame(np.where(y, *words), columns=NAMES)), target=NAMES[::-1])
    assert store.info.classes == NAMES[::-1] and np.array_equal(store.y, y[:, ::-1])
    assert [column.name for column in store.info.input.columns] == [*frame]


def test_a_stray_separator_makes_no_new_label(workspace):
    frame, y = tickets(300)
    tags = as_tags(y[:200], ",".join) + as_tags(y[200:], "|".join)
    tags[int(y.sum(axis=1).argmax())] += ";"
    store, _ = prepared(frame.assign(tags=tags), **TAGS)
    assert store.info.classes == NAMES and np.array_equal(store.y, y)


SOILS = "sand,loamy sand,sandy loam,loam,silt loam,silt,sandy clay loam,clay loam,silty clay loam,sandy clay,clay"
PETS = ["cat", "dog", "fox", "cat dog", "cat fox", "dog fox", "cat dog fox"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (PETS, True),
        ([pet.replace(" ", "+") for pet in PETS], True),
        (SOILS.split(","), False),
        ([f"{day}/{month}/2024" for day in range(1, 29) for month in range(1, 13)], False),
        ([f"{value:g}".replace(".", ",") for value in np.arange(0, 30, 0.1).round(1)], False),
    ],
)
def test_only_lists_look_like_lists(cells, expected):
    assert bool(looks_like_lists(table_from_frame(pd.DataFrame({"y": cells * 3}), "t"), "y")) == expected


def test_new_cells_are_parted_only_into_labels():
    cells = ["billing", "no refund", "login,outage", "Billing login", '["caf\\u00e9", "a [b]"]', "set()"]
    found = read_new_tags(table_from_frame(pd.DataFrame({"y": cells}), "t"), ["y"], NAMES)
    assert found == ["billing;", "no refund;", "login;outage;", "billing;login;", "café;a [b];", ";"]


def test_a_list_of_records_is_refused(workspace):
    with pytest.raises(UserError, match="is a list of records"):
        prepared(tickets(50)[0].assign(tags='[{"name": "War"}]'), **TAGS)


def test_words_and_numbers_between_spaces_are_labels(workspace):
    frame, y = tickets(200)
    store, _ = prepared(frame.assign(tags=[" ".join(map(str, np.flatnonzero(row) * 5)) for row in y]), **TAGS)
    assert store.info.classes == ["0", "5", "10", "15"] and np.array_equal(store.y, y)


def test_an_empty_cell_beside_zeros_is_unknown_and_another_value_is_refused(workspace):
    frame, y = tickets(100)
    frame = frame.join(pd.DataFrame(y, columns=NAMES).astype(str))
    frame.loc[7, "login"] = ""
    store, found = prepared(frame, target=NAMES)
    assert found["unknown_labels"].items == ["row 9"] and len(store.y) == 99
    frame.loc[7, "login"] = "2"
    frame.to_csv("u.csv", index=False)
    with pytest.raises(UserError, match='row 9: "2" in column "login" is neither yes nor no'):
        prepare({"e": {"source": "u.csv", "target": NAMES}}, {"a": {"dataset": "e", "recipe": "logistic"}})


def test_lists_stay_classes_only_with_a_warning_beside_the_scores(workspace):
    frame, y = tickets(300)
    store, found = prepared(frame.assign(tags=as_tags(y, ",".join)), target="tags")
    assert store.info.task == "classification"
    assert (found["lists_as_classes"].fix, found["lists_as_classes"].beside_scores) == ("task: multilabel", True)


def test_init_recognises_each_form(workspace):
    frame, y = tickets(120)
    frame.assign(tags=as_tags(y), city=np.where(y[:, 0], "Paris, France", "Lyon, France")).to_csv("t.csv", index=False)
    frame.join(pd.DataFrame(y, columns=NAMES).add_prefix("is ")).to_csv("u.csv", index=False)

    def params(data, *target):
        return first_params(Path("project"), Path(data), [*target] or None, {})

    assert "task: multilabel" in params("t.csv", "tags") and "task: classification" in params("t.csv", "city")
    assert 'target: ["is login", "is refund"]' in params("u.csv", "IS LOGIN", "is refund")
    assert json.dumps([f"is {name}" for name in NAMES]) in params("u.csv", "is *")
    files = write_photos(y)
    pd.DataFrame(y, pd.Index(files, name="file"), NAMES).to_csv("photos/labels.csv")
    assert f"target: {json.dumps(NAMES)}" in params("photos")
    pd.DataFrame(y[:, :2], pd.Index(files, name="file"), ["label", "is_valid"]).to_csv("photos/labels.csv")
    assert "target: label" in params("photos")
    rows = [(files[row], NAMES[label]) for row, label in np.argwhere(y)]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv("photos/labels.csv", index=False)
    assert "task: multilabel" in params("photos")


def test_a_table_that_repeats_a_files_name_gives_it_each_label(untracked):
    y = tickets(80)[1]
    files = write_photos(y)
    rows = [(files[row], name) for row, tags in enumerate(as_tags(y)) for name in tags.split(";")]
    pd.DataFrame(rows, columns=["file", "label"]).sample(frac=1, random_state=0).to_csv("photos/l.csv", index=False)
    store, found = prepared(None, source="photos", labels="l.csv", target="label")
    assert np.array_equal(store.y[store.examples["example"].argsort()], y)
    assert not {"listed_twice", "conflicting_rows"} & {*found}
    assert "80 images with 4 labels" in dataset_page("d", store)
    train("a")
    score("a", Path("photos"), Path("out"))
    assert pd.read_csv("out/predictions.csv", keep_default_na=False)["label"].tolist() == as_tags(y)


@pytest.mark.parametrize("split", [{"folds": 5}, {"test": 0.2}])
def test_rare_labels_are_shared_out_and_named(workspace, split):
    random, counts = np.random.default_rng(0), [400, 300, 100, *[10] * 30, *[5] * 30, 1]
    y = np.array([random.permutation(600) < count for count in counts]).T
    tags = [";".join(f"t{index}" for index in np.flatnonzero(row)) for row in y]
    store, found = prepared(tickets(600)[0].assign(tags=tags), split=split, **TAGS)
    assert np.array_equal(store.y, y)
    for fold in range(store.info.folds):
        train_rows, val, test = (store.rows(name, fold) for name in ("train", "val", "test"))
        assert 100 <= len(test) <= 145 and 70 <= len(val) <= 125
        assert y[train_rows, :-1].sum(axis=0).min() >= 2
        assert np.mean(y[test, :-1].any(axis=0)) >= 0.95 and np.mean(y[val, :-1].any(axis=0)) >= 0.9
    assert found["tiny_labels"].items[0].startswith("t63 (") and len(found["tiny_labels"].items) == 61
    assert "t33" in " ".join(found["unscored_labels"].items)


def test_a_column_that_gives_one_label_away_is_found(workspace):
    frame, y = tickets(400, noise=1)
    frame = frame.assign(tags=as_tags(y), paid_back=np.where(y[:, 3], frame["input0"], np.nan), tries=y[:, 1] * 3)
    found = prepared(frame, **TAGS)[1]
    assert (found["missingness_leakage"].items, found["value_leakage"].items) == (["paid_back"], ["tries"])


def test_all_labels_at_once_equal_scikit_learn_for_each():
    frame, y = tickets(500, noise=1)
    x, plain = frame.to_numpy(np.float32), (np.zeros(4, np.float32), np.ones(4, np.float32))
    found = fit_labels(Sample(x, y), Sample(x, y), *plain, 0.1, np.arange(4), np.empty((0, 4), int))
    theirs = [LogisticRegression(C=0.1).fit(x, column) for column in y.T]
    np.testing.assert_allclose(found["weights"], [model.coef_[0] for model in theirs], atol=0.02)
    np.testing.assert_allclose(found["bias"], [model.intercept_[0] for model in theirs], atol=0.02)


def test_each_label_is_calibrated_on_its_own_and_a_rare_one_follows_the_others():
    random = np.random.default_rng(0)
    truth = random.normal([0, -1, -2, -9], 1.5, (6000, 4))
    y, raw = random.random(truth.shape) < expit(truth), truth * [3, 1.5, 2, 2] + [1, -1, 0, 0]
    errors = np.abs(expit(fit_calibration(raw, Targets.of("labels", y), 0).apply(raw)) - expit(truth)).mean(axis=0)
    assert errors.max() < 0.025 and errors[3] < 0.001
    timid = truth[:100, :3] / 50
    assert 25 < np.median(fit_calibration(timid, Targets.of("labels", y[:100, :3]), 0).scale) < 70


@pytest.mark.parametrize("name", ["micro_f1", "macro_f1"])
def test_the_thresholds_come_close_to_the_best_ones(name):
    random, metric = np.random.default_rng(0), find_metric(name, "multilabel")
    log_odds = random.normal([0, -2, -3, -4], 1.2, (21_000, 4))
    y = random.random(log_odds.shape) < expit(log_odds)

    def scored(thresholds):
        return metric.score(Predictions(y[1000:], log_odds[1000:], log_odds[1000:] > thresholds))

    chosen = scored(f1_thresholds(log_odds[:1000], Targets.of("labels", y[:1000]), each_label=name == "macro_f1"))
    assert chosen > max(map(scored, logit(np.linspace(0.02, 0.9, 45)))) - 0.003
    assert chosen > scored(0) + 0.03


def test_answers_and_new_scores(tracked):
    (frame, y), (new, new_y) = tickets(500), tickets(200, seed=1)
    prepared(frame.assign(tags=as_tags(y, ",".join), ticket_id=range(1000, 1500)), **TAGS, **ONE_SPLIT)
    train("a")
    answers = steadfit.load("a").predict(new.set_axis(range(5, 205)))
    assert [*answers] == NAMES and answers.index[0] == 5 and (answers.dtypes == "bool").all()
    expected = reference.f1_score(new_y, answers, average="micro")
    assert expected > 0.8
    new.assign(tags=as_tags(new_y, str), ticket_id=range(200)).join(pd.DataFrame(new_y, columns=NAMES)).to_csv("n.csv")
    for target in (None, NAMES):
        assert score("a", Path("n.csv"), target=target).scores["micro_f1"] == pytest.approx(expected)
    with pytest.raises(UserError, match='No column is named for the labels "on hold"'):
        score("a", Path("n.csv"), target=NAMES[:2])
    predict("a", [Path("n.csv")], Path("p.csv"), None, "utf-8")
    written = pd.read_csv("p.csv", keep_default_na=False)
    assert [*written] == ["example", "predicted", "ticket_id", *(f"p_{name}" for name in NAMES), "unfamiliar"]
    assert written["predicted"].tolist() == as_tags(answers.to_numpy())

    new.assign(tags=[f"{tags};LOGIN;outage" if row < 3 else tags for row, tags in enumerate(as_tags(new_y))]).to_csv(
        "n.csv"
    )
    result = score("a", Path("n.csv"), Path("out"))
    assert len(result.without_labels) == (new_y[3:].sum(axis=1) == 0).sum() > 0
    assert result.unknown == {"outage": 3} and result.scores["micro_f1"] < expected
    with pytest.raises(UserError, match="is for classes, and a predicts 4 labels"):
        predict("a", [Path("n.csv")], None, None, "utf-8", min_confidence=0.9)


def test_the_page_names_planted_mistakes(untracked):
    frame, y = tickets(1000, noise=0.1)
    missing, wrong = np.flatnonzero(frame["input1"] > 1.5)[:5], np.flatnonzero(frame["input2"] < -1)[:5]
    y[missing, 1], y[wrong, 2] = 0, 1
    prepared(frame.assign(tags=[tags.replace("on hold", "<b>hold") for tags in as_tags(y)]), **TAGS)
    train("a")
    evaluate("a")
    suspects = pd.read_csv("reports/runs/a/suspects.csv").groupby("problem").head(6)
    found = {*suspects[["example", "label", "problem"]].itertuples(index=False, name=None)}
    assert found >= {(f"row {row + 2}", "login", "missing") for row in missing}
    assert found >= {(f"row {row + 2}", "<b>hold", "wrong") for row in wrong}
    page = Path("reports/runs/a/index.html").read_text()
    assert "Perhaps missing" in page and "Scores by label" in page and "<b>hold" not in page


def test_test_labels_choose_nothing(untracked):
    frame, y = tickets(300)
    split = np.array(["train", "train", "val", "test"])[np.arange(300) % 4]
    other = np.where(split[:, None] == "test", 1 - y, y)
    datasets = {
        name: {"source": f"{name}.csv", "split": {"column": "part"}, "metric": "macro_f1"} | TAGS for name in "de"
    }
    for name, targets in zip("de", (y, other), strict=True):
        frame.assign(tags=as_tags(targets), part=split).to_csv(f"{name}.csv", index=False)
    blend = {
        "recipe": "blend",
        "steps": 20,
        "seeds": [0],
        "blend": {"forest": {"trees": 10}, "boosting": {"rounds": 40, "lr": 0.3}},
    }
    prepare(datasets, {name: blend | {"dataset": name} for name in "de"})
    train("d")
    train("e")
    assert Path("models/d/weights.safetensors").read_bytes() == Path("models/e/weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("entry", "run", "message"),
    [
        ({"metric": "accuracy"}, {}, "is for classes by `accuracy`, but for several labels by `task`"),
        ({"target": ["tags", "TAGS"]}, {}, "names a column twice"),
        ({}, {"threshold": {"recall": 0.9}}, "does not apply to several labels"),
        ({}, {"recipe": "dense", "loss": "hinge"}, "`hinge` is for one class for each example"),
    ],
)
def test_settings_for_other_tasks_are_refused(untracked, entry, run, message):
    frame, y = tickets(100)
    with pytest.raises(UserError, match=message):
        prepared(frame.assign(tags=as_tags(y)), {"a": {"recipe": "logistic"} | run}, **TAGS | entry)
        train("a")


@pytest.mark.parametrize("metric", [long("micro_f1"), "macro_f1", "average_precision"])
def test_verdicts_hold_their_level_and_find_a_gap(metric):
    rates = runpy.run_path(ROOT / "benchmarks/verdicts.py")["label_rates"]
    false, covered = rates(metric, "30 labels, most rare", 100, 60)
    assert false <= 0.05 and covered >= 0.93
    assert rates(metric, "six common labels", 1000, 10, 0.15)[0] >= 0.8


def test_tune_searches_for_the_labels_metric(tracked, capsys):
    frame, y = tickets(300)
    prepared(frame.assign(tags=as_tags(y)), **TAGS, **ONE_SPLIT)
    tune("a", trials=2)
    assert "micro F1" in capsys.readouterr().out
