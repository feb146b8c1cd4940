"""Why a model answers as it does: the pushes of columns, the words that mattered, and heat maps."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import prepare
from torch import nn

import steadfit
from steadfit.commands.explain import explain
from steadfit.errors import UserError
from steadfit.inputs.table.usual import typical_rows
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train


class Small(nn.Sequential):
    def __init__(self, input_shape, num_classes):
        layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(inplace=True), nn.AdaptiveMaxPool2d(1), nn.Flatten()
        super().__init__(*layers, nn.Linear(8, num_classes))


def customers(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "tenure": random.integers(1, 72, count),
            "Contract": random.choice(["Month-to-month", "One year", "=Two year"], count, p=[0.6, 0.2, 0.2]),
            "calls": random.normal(size=count).round(2),
            "shoe": random.normal(size=count).round(2),
        }
    )
    risk = 2.5 * (frame["Contract"] == "Month-to-month") - frame["tenure"] / 24 + 0.5 * frame["calls"]
    return frame, risk.to_numpy()


def trained(frame, run=None, **entry):
    frame.to_csv("t.csv", index=False)
    settings = {"dataset": "d", "seeds": [0], "recipe": "logistic"} | (run or {})
    prepare({"d": {"source": "t.csv", "target": "y", "split": {"folds": 1}} | entry}, {"a": settings})
    train("a")
    return steadfit.load("a")


def churn(count=800):
    frame, risk = customers(count)
    return frame.assign(y=np.where(np.random.default_rng(1).logistic(size=count) < risk, "left", "stayed"))


def test_a_linear_models_pushes_are_its_weights_times_the_distance_from_the_typical(untracked):
    frame, risk = customers(2000)
    model, new = trained(frame.assign(y=(100 * risk).round(3))), customers(30, seed=1)[0].set_axis(range(7, 37))
    pushes, typical = model.explain(new), typical_rows(model._served.manifest.inputs[0])
    assert [*pushes] == [*new] and pushes.index.equals(new.index)
    is_monthly = new["Contract"] == "Month-to-month"
    exact = {
        "tenure": -100 / 24 * (new["tenure"] - typical["tenure"].mean()),
        "Contract": 250 * (is_monthly - (typical["Contract"] == "Month-to-month").mean()),
        "calls": 50 * (new["calls"] - typical["calls"].mean()),
        "shoe": 0,
    }
    np.testing.assert_allclose(pushes, pd.DataFrame(exact), atol=0.1)
    assert typical["tenure"].mean() == pytest.approx(frame["tenure"].mean(), abs=0.3)
    assert pushes.attrs["typical"][0] == pytest.approx(100 * risk.mean(), abs=5)


def test_the_pushes_on_a_probability_are_close_to_exact_shapley_values(untracked):
    model, new = trained(churn()), customers(5, seed=1)[0]
    typical, names = typical_rows(model._served.manifest.inputs[0]).astype({"Contract": str}), [*new]

    def worth(known):
        mixed = pd.concat([typical.assign(**{name: row[name] for name in known}) for _, row in new.iterrows()])
        return model.predict_proba(mixed)["left"].to_numpy().reshape(len(new), -1).mean(axis=1)

    worths = {frozenset(subset): worth(subset) for size in range(5) for subset in itertools.combinations(names, size)}
    exact = {
        name: sum(
            (worths[subset | {name}] - worths[subset]) / math.comb(3, len(subset)) / 4
            for subset in worths
            if name not in subset
        )
        for name in names
    }
    np.testing.assert_allclose(model.explain(new, towards="left"), pd.DataFrame(exact), atol=0.01)
    np.testing.assert_allclose(model.explain(new, "stayed"), -model.explain(new, "left"), atol=1e-9)
    with pytest.raises(UserError, match='Did you mean "left"'):
        model.explain(new, "lefty")


def test_the_command_gives_reasons_in_words_and_files(untracked, capsys):
    trained(churn(), split={"folds": 3})
    new = pd.DataFrame({"tenure": [30, "soon", 70], "Contract": ["Month-to-month", "One year", "Jo Bloggs"]})
    pd.concat([new.assign(calls=0.0, shoe=0.0), customers(40)[0]]).to_csv("new.csv", index=False)
    capsys.readouterr()
    for _ in range(2):  # an unchanged earlier output is replaced
        explain("a", Path("new.csv"), Path("why"))
    printed = capsys.readouterr()
    assert printed.out.startswith("row 2: left (") and "). For: Contract is Month-to-month (+" in printed.out
    assert "no answer for new.csv, row 3" in printed.err
    reasons = pd.read_csv("why/reasons.csv")
    assert reasons["example"][:2].tolist() == ["row 2", "row 4"] and len(reasons) == 42
    total = reasons["typical"] + reasons.filter(regex="^push_").sum(axis=1)
    np.testing.assert_allclose(total, reasons["probability"], atol=1e-5)
    page = Path("why/index.html").read_text()
    assert "tenure is 70" in page and "Bloggs" not in page
    Path("why/reasons.csv").write_text("mine")
    with pytest.raises(UserError, match="has been edited since"):
        explain("a", Path("new.csv"), Path("why"))


def test_a_model_with_no_typical_cells_is_explained_all_the_same(untracked):
    trained(churn())
    manifest = json.loads(Path("models/a/model.json").read_text())
    for column in manifest["inputs"][0]["columns"]:
        del column["usual"]["typical"]
    Path("models/a/model.json").write_text(json.dumps(manifest))
    new = customers(50, seed=1)[0]
    pushes = steadfit.load("a").explain(new, "left")
    assert ((pushes["Contract"] > 0) == (new["Contract"] == "Month-to-month")).all()


def test_the_page_says_which_way_columns_push_and_calls_no_noisy_row_wrong(untracked):
    frame = churn(1500)
    trained(pd.DataFrame({f"n{n}": np.random.default_rng(n + 9).random(1500).round(3) for n in range(12)}).join(frame))
    evaluate("a")
    page = Path("reports/runs/a/index.html").read_text()
    assert "Which way they push" in page and "Why it made its worst mistakes" in page
    assert "Surprising examples" in page and "exclude: [" not in page and "relabel: {" not in page
    assert page.split("<dl><dt>")[1].startswith(("Contract", "tenure"))


@pytest.mark.parametrize(("growth", "words"), [(0, "about as large for low answers"), (1, "largest in the fifth")])
def test_the_page_says_where_a_numbers_errors_are_largest(untracked, growth, words):
    random = np.random.default_rng(0)
    size = random.uniform(1, 10, 3000).round(3)
    trained(pd.DataFrame({"size": size, "y": 20 * size + size**growth * random.uniform(-1, 1, 3000)}))
    evaluate("a")
    lines = pd.read_csv("reports/runs/a/predictions.csv")
    worst = lines["example"][(lines["label"] - lines["predicted"]).abs().idxmax()]
    page = Path("reports/runs/a/index.html").read_text("utf-8")
    assert words in page and f"The largest error is that of {worst}:" in page


def test_of_two_classes_the_positive_one_is_explained_beside_its_threshold(untracked):
    trained(churn(), {"threshold": {"recall": 0.95}}, positive="left")
    customers(40, seed=1)[0].to_csv("new.csv", index=False)
    explain("a", Path("new.csv"), Path("why"))
    lines = pd.read_csv("why/reasons.csv")
    (threshold,) = {*lines["threshold"]}
    assert {*lines["explained"]} == {"left"} and {*lines["predicted"]} == {"left", "stayed"} and threshold < 0.4
    assert (lines["probability"] > threshold).equals(lines["predicted"] == "left")
    page = Path("why/index.html").read_text("utf-8")
    assert "above the threshold of" in page and "below the threshold of" in page


def test_the_words_that_mattered_in_a_short_and_a_long_text(untracked):
    random = np.random.default_rng(0)
    filler = [f"{a}{b}" for a in ("pan", "tor", "mil", "sev", "kub") for b in ("a", "et", "ion", "us", "ly", "ish")]
    said = random.choice(["refund", "password"], 300)
    texts = [" ".join(random.permutation([word, *random.choice(filler, 7)])) for word in said]
    model = trained(
        pd.DataFrame({"message": texts, "y": np.where(said == "refund", "billing", "login")}), positive="billing"
    )
    long = " ".join([*random.choice(filler, 400), "refund", *random.choice(filler, 300)])
    words = model.explain(pd.Series(["pana, my password!", long, "refund"], [4, 5, 6]), words=True)
    strongest = words.sort_values("push", key=abs).groupby(level=0).last()
    assert strongest["word"].tolist() == ["password", "refund", "refund"]
    assert np.sign(strongest["push"]).tolist() == [-1, 1, 1]  # whatever the answer, the positive class is explained
    pd.DataFrame({"message": ["<b>pana</b> password"]}).to_csv("new.csv", index=False)
    explain("a", Path("new.csv"), Path("why"))
    assert 'Words against: "password"' in pd.read_csv("why/reasons.csv")["reasons"][0]
    assert ">password</mark>" in (page := Path("why/index.html").read_text()) and "<b>pana" not in page


@pytest.mark.parametrize(
    "run",
    [
        {"recipe": "cnn", "steps": 150, "model": {"channels": [8], "hidden": []}, "optimizer": {"lr": 0.02}},
        {"recipe": "cnn", "steps": 150, "model": {"_target_": "test_explain.Small"}, "optimizer": {"lr": 0.02}},
        {"recipe": "logistic"},
    ],
    ids=["cnn", "custom", "logistic"],
)
def test_the_hottest_point_is_on_the_patch_that_decides(untracked, run):
    random = np.random.default_rng(0)
    x, y, corners = (
        random.integers(90, 130, (420, 16, 24, 3), np.uint8),
        random.integers(2, size=420),
        random.integers(2, size=(420, 2)),
    )
    for image, colour, (down, across) in zip(x, y, corners, strict=True):
        image[2 + 8 * down :, 4 + 12 * across :][:4, :4, colour] = 255
    np.savez("d.npz", x=x[20:], y=y[20:])
    prepare({"d": {"source": "d.npz", "split": {"folds": 1}}}, {"a": {"dataset": "d", "seeds": [0]} | run})
    train("a")
    heat = steadfit.load("a").explain(x[:20])
    assert heat.shape == (20, 16, 24) and heat.min() >= 0 and heat.max() == 1
    hottest = np.column_stack(np.divmod(heat.reshape(20, -1).argmax(axis=1), 24))
    assert np.mean((hottest // (8, 12) == corners[:20]).all(axis=1)) >= 0.9
    Image.fromarray(x[0]).save("one.png")
    explain("a", Path("one.png"), Path("why"))
    assert Image.open(Path("why", pd.read_csv("why/reasons.csv")["heat_map"][0])).size == (216, 144)
