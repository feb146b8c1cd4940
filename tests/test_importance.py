"""Which columns matter: `importance.csv` and its chart."""

import shutil

import numpy as np
import pandas as pd
import pytest
from handmade import spoil_test_rows
from projects import ROOT, prepare

from steadfit import paths
from steadfit.data.store import Store
from steadfit.models.trained.predictor import Predictor
from steadfit.stages.evaluate.reasons import column_importance
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

REAL, NOISE = ["dose", "=<b>ward</b>"], ["colour", "seen", "noise 1", "noise 2", "noise 3"]
RUNS = {
    "forest": {"dataset": "folds", "recipe": "forest", "seeds": [0], "model": {"trees": 20, "min_leaf": 3}},
    "logistic": {"dataset": "one", "recipe": "logistic", "seeds": [0], "ignore": ["noise 3"]},
}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory, empty_store):
    folder, random, rows = tmp_path_factory.mktemp("importance"), np.random.default_rng(0), 1500
    shutil.copytree(ROOT / "conf", folder / "conf")
    shutil.copy(empty_store, folder)
    dose, ward = random.normal(size=rows), random.integers(0, 3, rows)
    columns = {  # the columns that take several features come before and between the real ones
        "colour": random.choice(["red", "green", "blue", "grey"], rows),
        "=<b>ward</b>": np.array(["east", "north", "west"])[ward],
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        "dose": np.where(random.random(rows) < 0.05, np.nan, dose.round(3)),
        **{name: random.normal(size=rows).round(3) for name in NOISE[2:]},
        "outcome": np.where(3 * dose + 2 * (ward - 1) + random.logistic(size=rows) > 0, "better", "worse"),
    }
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    source = {"source": "rows.csv", "target": "outcome"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        prepare({"folds": source | {"split": {"folds": 2}}, "one": source | {"split": {"test": 0.2}}}, RUNS)
        for run in RUNS:
            train(run)
            evaluate(run)
        yield folder


def saved(run):
    table = pd.read_csv(paths.RUN_REPORTS / run / paths.IMPORTANCE)
    assert list(table) == ["column", "importance", "low", "high"]
    return table.set_index(table["column"].str.removeprefix("'"))


@pytest.mark.parametrize("run", RUNS)
def test_only_the_intervals_of_noise_hold_zero(run):
    table, noise = saved(run), [name for name in NOISE if name not in RUNS[run].get("ignore", [])]
    assert list(table.index[:2]) == REAL and sorted(table.index[2:]) == sorted(noise)
    assert table["importance"].is_monotonic_decreasing
    assert (table["low"][REAL] > 0).all()
    assert (table["low"][noise] < 0).all() and (table["high"][noise] > 0).all()


def test_an_importance_is_the_loss_from_shuffling_the_source_column():
    model, store, table = Predictor(paths.MODELS / "logistic"), Store(paths.PROCESSED / "one"), saved("logistic")
    random, rows = np.random.default_rng(1), np.tile(store.rows("val", 0), 100)
    frame = store.x.take(rows)

    def loss(frame):
        return -np.log(model.values(frame)[np.arange(len(rows)), store.y[rows]]).mean()

    for name, row in table.iterrows():
        rise = loss(frame.assign(**{name: frame[name].array.take(random.permutation(len(rows)))})) - loss(frame)
        assert row["importance"] == pytest.approx(rise, abs=(row["high"] - row["low"]) / 4), name


def test_test_rows_play_no_part(tmp_path):
    model, store = Predictor(paths.MODELS / "logistic"), Store(shutil.copytree(paths.PROCESSED / "one", tmp_path / "d"))
    before = column_importance(model, store)
    spoil_test_rows(store)
    assert column_importance(model, Store(store.folder)) == before


def test_a_columns_name_stays_text_in_the_file_and_the_chart():
    assert saved("forest")["column"].iloc[1] == "'=<b>ward</b>"
    page = (paths.RUN_REPORTS / "forest" / paths.PAGE).read_text(encoding="utf-8")
    chart = page.partition('<section id="importance">')[2].partition("</section>")[0]
    assert "=&lt;b&gt;ward&lt;/b&gt;" in chart and "<b>ward" not in page
    assert chart.count('class="track"') == len(REAL) and chart.count('class="track unsure"') == len(NOISE)
