"""For whom a model fails: how columns become subgroups, their scores and verdicts, and where those are shown."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from handmade import HOSTILE, compared, make_run, make_store
from PIL import Image
from projects import ROOT, contents, long, prepare
from sklearn import metrics

from steadfit import paths
from steadfit.commands.score.score import score
from steadfit.data.read.tables.special_columns import read_subgroups
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import Predictions
from steadfit.models.trained.loader import read_manifest
from steadfit.report.comparison_charts import validation_curves
from steadfit.report.dataset_page import dataset_page
from steadfit.report.settings import changed_settings
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.model import ModelSpec
from steadfit.schema.processed import TargetSpec
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.preprocess import preprocess
from steadfit.statistics.subgroups import score_subgroups
from steadfit.targets import Targets
from steadfit.tasks.registry import TASKS, find_metric, metric_choices, task_of

SIMULATION = runpy.run_path(ROOT / "benchmarks/subgroups.py")
TWO = TargetSpec(classes=["no", "yes"])
NAMES = ["Anna Schmidt", "John Smith", "Maria Garcia", "David Jones", "Laura Rossi", "Peter Novak"]


def counts(values, group=None, **others):
    table = table_from_frame(pd.DataFrame({"c": values, **others}), "t.csv")
    return list(pd.Series(read_subgroups(table, ["c"], {}, group)["c"]).value_counts(sort=False).items())


def test_numbers_are_cut_at_round_limits_that_give_away_no_extreme():
    limits = ["up to 200", "over 200, up to 400", "over 400, up to 600", "over 600, up to 800", "over 800"]
    assert counts([*np.arange(1, 1000) + 0.0, 987654.5, None]) == [*((limit, 200) for limit in limits), ("(empty)", 1)]
    assert counts([0] * 950 + [*np.arange(50) + 1.5]) == [("up to 0", 950), ("over 0", 50)]
    assert counts([*np.arange(50) + 0.5] + [99] * 950)[-1][1] >= 950
    assert counts([10, 9, 2] * 10) == [("2", 10), ("9", 10), ("10", 10)]
    assert counts([f"{percent}%" for percent in range(1, 101)])[0] == ("up to 20 %", 20)
    assert counts(pd.date_range("2024-01-01", periods=100).astype(str))[0] == ("up to 2024-01-20", 20)


def test_what_few_share_is_pooled():
    cells = ["north"] * 12 + ["North "] * 3 + ["south"] * 20 + ["call her son"] * 9 + ["a@b.org"] * 10 + [""]
    assert counts(cells) == [("south", 20), ("north", 15), ("(other)", 19), ("(empty)", 1)]
    patients = [f"P{number:03}" for number in range(20)] + ["P100"] * 20
    assert counts(["flu"] * 20 + ["kuru"] * 20, "patient_id", patient_id=patients) == [("flu", 20), ("(other)", 20)]


def scored(columns, predictions, target=TWO, metric="accuracy"):
    columns = {name: pd.Categorical(values) for name, values in columns.items()}
    task = task_of(target)
    targets = Targets.of(task.form, predictions.targets)
    return score_subgroups(columns, predictions, targets, task, find_metric(metric, target.task))


def answers(*subgroups):
    """Each subgroup is its true negatives, false alarms, misses and hits."""
    cell = np.concatenate([np.arange(4).repeat(sizes) for sizes in subgroups])
    names = np.repeat([*"abc"][: len(subgroups)], [*map(sum, subgroups)])
    return {"c": names}, Predictions(cell // 2, np.log(np.eye(2) * 0.8 + 0.1)[cell % 2], cell % 2)


def test_a_gap_in_false_alarms_gets_a_verdict_where_the_accuracy_is_equal():
    found = scored(*answers([780, 220, 80, 120], [104, 96, 4, 196]))
    assert [row.score.value for row in found.rows] == [0.75, 0.75]
    assert {rate.name: interval.value for rate, interval in found.rows[1].rates.items()} == {
        "accuracy": 0.75,
        "recall": 0.98,
        "false_alarms": 0.48,
    }
    assert {rate.name: gap.verdict for rate, gap in found.rows[1].gaps.items() if rate.name != "accuracy"} == {
        "recall": "better",
        "false_alarms": "worse",
    }
    assert found.rows[1].verdict == "worse"
    assert 'is "b": the false-alarm rate is 48.0% of 200, against 22.0% for the others.' in SubgroupReport(found).text()


def test_with_a_goal_for_recall_the_subgroup_whose_positives_are_missed_comes_first():
    columns, predictions = answers([900, 100, 20, 180], [100, 200, 2, 198], [300, 2, 23, 1])
    columns = {"even": np.arange(len(predictions.targets)) % 2} | columns
    report = SubgroupReport(scored(columns, predictions, metric="precision_at_recall_0.8"))
    assert 'is "c": the recall is 4.2% of 24, against' in report.sentences[0]
    assert [*report.tables] == ["c", "even"] and [row.value for row, _ in report.tables["c"]] == ["c", "a", "b"]


def test_another_mix_of_classes_is_no_gap_and_one_class_has_no_auc():
    columns, predictions = answers([1900, 100, 50, 50], [95, 5, 1000, 1000], [19, 1, 0, 0])
    found = scored(columns, predictions)
    assert found.rows[0].score.low > 0.9 > 0.6 > found.rows[1].score.high
    assert not found.gaps and SubgroupReport(found).advice == ""
    first, _, last = scored(columns, predictions, metric="roc_auc").rows
    assert first.score.value == pytest.approx(
        metrics.roc_auc_score(predictions.targets[:2100], predictions.predicted[:2100])
    )
    assert last.score is None and [rate is None for rate in last.rates.values()] == [False, True, False]


def test_the_others_are_scored_at_the_subgroups_mix_of_classes():
    (gap,) = (
        gap
        for gap in scored(*answers([800, 100, 50, 50], [100, 0, 80, 720])).rows[0].gaps.values()
        if gap.rate.name == "accuracy"
    )
    assert (gap.inside, gap.others) == pytest.approx((0.85, 0.9 * 1 + 0.1 * 0.9))


def test_one_class_of_several_can_fail_while_another_gains():
    y, inside = np.tile(np.arange(3), 400), np.arange(1200) < 600
    wrong = (np.arange(1200) % 2 == 0) & (y == np.where(inside, 0, 1))
    found = scored(
        {"c": np.where(inside, "a", "b")},
        Predictions(y, np.eye(3)[y], np.where(wrong, 2, y)),
        TargetSpec(classes=[*"xyz"]),
    )
    assert {(gap.value, gap.rate.name) for gap in found.gaps if gap.verdict == "worse"} == {
        ("a", "recall_x"),
        ("b", "recall_y"),
    }


def test_numbers_and_labels_have_their_own_rates(tmp_path):
    def written(found):
        SubgroupReport(found).write(tmp_path / "s.csv")
        return pd.read_csv(tmp_path / "s.csv").set_index("value")

    random, names = np.random.default_rng(0), np.repeat(["a", "b", "lone"], [300, 100, 1])
    y = random.normal(size=401)
    predicted = y + random.normal(size=401) - 2 * (names == "b")
    predictions = Predictions(y, predicted[:, None] + [0, -2, 2], predicted)
    table, errors = (
        written(scored({"c": names}, predictions, TargetSpec(task="regression"), "rmse")),
        (predicted - y)[300:400],
    )
    expected = [np.mean(errors**2) ** 0.5, errors.mean(), np.mean(abs(errors) <= 2)]
    assert table.loc["b", ["score", "bias", "coverage"]].tolist() == pytest.approx(expected, rel=1e-5)
    assert table.loc["b", "bias_high"] - errors.mean() == pytest.approx(1.984 * errors.std(ddof=1) / 10, rel=1e-3)
    assert table["bias_verdict"].tolist() == table["verdict"].tolist() == ["better", "worse", "unclear"]

    y = (random.random((401, 4)) < 0.4).astype(np.uint8)
    taken = (y > 0) & (random.random((401, 4)) < np.where(names == "b", 0.5, 0.9)[:, None])
    table = written(scored({"c": names}, Predictions(y, taken - 0.5, taken), TargetSpec(task="multilabel"), "micro_f1"))
    expected = [
        metric(y[300:400], taken[300:400], average="micro") for metric in (metrics.f1_score, metrics.recall_score)
    ]
    assert table.loc["b", ["score", "recall"]].tolist() == pytest.approx(expected, rel=1e-5)
    assert table.loc["b", ["recall_verdict", "false_alarms_verdict"]].tolist() == ["worse", "unclear"]


@pytest.mark.parametrize("group_size", [long(1), 10])
def test_equal_subgroups_seldom_get_a_verdict(group_size):
    shares = [
        SIMULATION["share_with_verdict"](scenario, 600, group_size, 40) for scenario in SIMULATION["EQUAL"].values()
    ]
    assert np.mean(shares) <= 0.05 and max(shares) <= 0.1


def test_the_seniors_false_alarms_are_found():
    case = SIMULATION["UNEQUAL"]["False alarms: 48% against 22%"]
    assert SIMULATION["share_with_verdict"](case, 1400, 1, 40, of_seniors=True) >= 0.9


def customers(seed, size=1500):
    """For a handmade model, which gives many false alarms on one plan."""
    random = np.random.default_rng(seed)
    y, plan = random.integers(2, size=size), random.choice([f"={HOSTILE}", "basic"], size, p=[0.3, 0.7])
    x = random.normal(size=(size, 2)) + 2.5 * np.eye(2)[y] + np.outer(plan != "basic", [0, 2.5])
    rows = pd.DataFrame(x, columns=["sign of no", "sign of yes"]).assign(label=np.array(["no", "yes"])[y], plan=plan)
    rows.loc[7, "plan"] = "a secret"
    return rows.assign(age=random.integers(18, 90, size), name=random.choice(NAMES, size), code=range(size))


def prepared(**settings):
    customers(0).to_csv("d.csv", index=False)
    entry = {"source": "d.csv", "target": "label", "ignore": ["plan", "age"], "group": False, "split": {"test": 0.5}}
    prepare({"d": entry | settings}, {"run": {"dataset": "d", "recipe": "logistic"}})


def test_a_gap_reaches_every_report_and_retrains_nothing(workspace, capsys):
    prepared()
    make_run("run", "d", seeds=[0, 1])
    evaluate("run")
    folder, before = paths.RUN_REPORTS / "run", contents(paths.PROCESSED / "d")
    assert pd.read_csv(folder / "subgroups.csv").empty and 'id="subgroups"' not in (folder / "index.html").read_text()

    prepared(subgroups=["Plan", "age"])
    preprocess("d")
    after = contents(paths.PROCESSED / "d")
    assert {name for name in after if after[name] != before[name]} == {"examples.parquet", "origin.json"}
    assert "a secret" not in Store(paths.PROCESSED / "d").examples.to_string()
    evaluate("run")
    compare()
    table = pd.read_csv(folder / "subgroups.csv")
    assert list(table)[:7] == ["column", "value", "examples", "score", "low", "high", "verdict"]
    assert table.groupby("column")["examples"].sum().to_dict() == {"age": 750, "plan": 750}
    (worse,) = table[table["verdict"] == "worse"].itertuples()
    lines = pd.read_csv(folder / "predictions.csv").query("seed == 1 and label == 'no'")
    plans = customers(0)["plan"].to_numpy()[lines["example"].str.removeprefix("row ").astype(int) - 2]
    assert worse.value == f"'={HOSTILE}"
    assert worse.false_alarms == pytest.approx(np.mean(lines["predicted"][plans == f"={HOSTILE}"] == "yes"), rel=1e-5)
    index, page = (path.read_text("utf-8") for path in (paths.REPORTS / "index.html", folder / "index.html"))
    for text in (index, page, (paths.REPORTS / "summary.md").read_text("utf-8"), capsys.readouterr().out):
        assert f"accuracy is {worse.score:.1%} of {worse.examples}, against" in text
    assert f"{worse.false_alarms:.1%}" in page and f"of {worse.false_alarms_count}" in page
    assert HOSTILE not in index + page
    for anchor in ("subgroups", "suspects"):
        assert f'href="runs/run/index.html#{anchor}"' in index and f'id="{anchor}"' in page


@pytest.mark.parametrize(
    ("column", "words"),
    [("name", "names people"), ("label", "names the target"), ("plam", 'Did you mean "plan"')],
)
def test_a_column_that_will_not_do_is_refused(workspace, column, words):
    with pytest.raises(UserError, match=rf"datasets\.d\.subgroups.*{words}"):
        prepared(subgroups=[column])


def test_score_by_a_column_of_new_rows(workspace, command):
    make_store("d", ["no", "yes"], 60)
    make_run("run", "d", seeds=[0])
    customers(1, 600).assign(note=lambda rows: "x" + rows["code"].astype(str)).to_csv("new.csv", index=False)
    printed = command("score", "run", "new.csv", "--target", "label", "--by", "plan", "--by", "age", "--out", "out")
    assert pd.read_csv("out/subgroups.csv").query("verdict == 'worse'")["value"].tolist() == [f"'={HOSTILE}"]
    for text in (printed, Path("out/index.html").read_text("utf-8")):
        assert "The model does worse where" in text and "(other)" in text and "a secret" not in text
    score("run", Path("new.csv"), Path("out"), "label")
    assert not Path("out/subgroups.csv").exists()
    wrong = {"name": "names people", "label": "true answers", "plam": 'mean "plan"', "note": "no value that 10"}
    for column, words in wrong.items():
        with pytest.raises(UserError, match=words):
            score("run", Path("new.csv"), target="label", by=[column])


def test_images_take_their_subgroups_from_their_table(workspace):
    random, rows = np.random.default_rng(0), pd.DataFrame({"file": [f"{index}.png" for index in range(60)]})
    rows = rows.assign(label=["a", "b"] * 30, site=["arm"] * 20 + ["leg"] * 40)[::-1]
    (folder := Path("photos")).mkdir()
    for name in rows["file"][1:]:  # one is missing
        Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(folder / name)
    rows.to_csv(folder / "labels.csv", index=False)
    entry = {"source": "photos", "labels": "labels.csv", "target": "label", "subgroups": "site", "split": {"test": 0.3}}
    prepare({"d": entry | {"image_size": 8}}, {"run": {"dataset": "d", "recipe": "dense"}})
    store = Store(paths.PROCESSED / "d")
    sites = rows.set_index("file")["site"]
    assert [*store.subgroups(np.arange(59))["site"]] == sites[store.examples["example"]].tolist()

    make_run("run", "d", seeds=[0])
    score("run", folder, Path("out"), "label", by=["site"])
    lines = pd.read_csv("out/predictions.csv")
    right = (lines["label"] == lines["predicted"]).groupby(
        sites[lines["example"].str.removeprefix("photos/")].to_numpy()
    )
    table = pd.read_csv("out/subgroups.csv").set_index("value")
    assert table["score"].to_dict() == pytest.approx(right.mean().to_dict(), rel=1e-5)
    assert table["examples"].to_dict() == {"arm": 20, "leg": 39}

    for name in ("a", "b"):
        Path("sorted", name).mkdir(parents=True)
        Path("sorted", name, "0.png").write_bytes((folder / "0.png").read_bytes())
    with pytest.raises(UserError, match="come with no table"):
        score("run", Path("sorted"), by=["site"])


def test_the_dataset_page_counts_only_the_columns_that_a_model_reads(workspace):
    customers(0, 200).iloc[:, :3].assign(same=1).to_csv("d.csv", index=False)
    prepare({"d": {"source": "d.csv", "target": "label"}}, {"run": {"dataset": "d", "recipe": "logistic"}})
    assert "2 input columns" in dataset_page("d", Store(paths.PROCESSED / "d"))


def test_another_recipe_stands_for_the_settings_that_only_one_run_has():
    ours = {"recipe": "blend", "model": {"name": "dense"}, "epochs": 5, "ignore": ["a"], "threshold": {"recall": 0.8}}
    theirs = {"recipe": "logistic", "model": {"name": "logistic", "c": 1}, "ignore": [], "threshold": None}
    changes = changed_settings(
        *(SimpleNamespace(settings=settings, model="linear", grid=None) for settings in (ours, theirs))
    )
    keys = [change[0] for change in changes]
    assert keys == ["recipe", "ignore", "threshold.recall"]


def test_the_index_draws_a_blend_at_its_own_score(workspace):
    make_store("d", ["no", "yes"], 20)
    make_run("run", "d", seeds=[0])
    network = read_manifest(paths.MODELS / "run")
    blend = network.model_copy(update={"model": ModelSpec(**dict(network.model) | {"members": [network.model]})})
    curve, line = ({*line.get_ydata()} for line in validation_curves(compared([network, blend], 0.755)).draw().lines)
    assert len(curve) == 10 and line == {0.755}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("task", "name"),
    [(task, name) for task in TASKS for name in metric_choices(task)]
    + [("classification", name) for name in ("precision_at_recall_0.8", "cost_per_example_at_5")],
)
def test_every_metric_copes_with_tiny_subgroups(task, name):
    random, sizes = np.random.default_rng(0), [1, 1, 2, 2, 2, 3, 3, 6, 20]
    outputs = np.log(random.dirichlet([1, 1, 1][: 2 + (task != "classification")], 40))
    y, predicted = {
        "classification": (random.integers(2, size=40), outputs.argmax(1)),
        "regression": (random.integers(3, size=40) + 0.0, outputs[:, 0]),
        "multilabel": ((random.random((40, 3)) < 0.2).astype(np.uint8), outputs > -0.5),
    }[task]
    columns, target = {"c": pd.Categorical(np.repeat([*"abcdefghi"], sizes))}, TWO.model_copy(update={"task": task})
    for groups in (np.arange(40), np.arange(40) // 4):
        targets = Targets(TASKS[task].form, y, groups)
        found = score_subgroups(
            columns, Predictions(y, outputs, predicted), targets, task_of(target), find_metric(name, task)
        )
        intervals = [interval for row in found.rows for interval in (row.score, *row.rates.values()) if interval]
        assert found.rows[-1].score and all(interval.low <= interval.value <= interval.high for interval in intervals)
        assert [row.examples for row in found.rows] == sizes and "nan" not in SubgroupReport(found).text()
