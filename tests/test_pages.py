"""The pages as Chromium shows them, from disk and at a phone's width."""

import contextlib
import io
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from handmade import HOSTILE, make_comparison, make_run, make_store
from PIL import Image
from playwright.sync_api import sync_playwright
from projects import ROOT, long, prepare
from ruamel.yaml import YAML

from steadfit.commands.explain import explain
from steadfit.commands.score.score import score
from steadfit.errors import UserError
from steadfit.report.dataset_page import write_dataset_page
from steadfit.schema.processed import Finding
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import stage

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BROWSER, reason="Chromium is not on the PATH")]

FINDINGS = [
    Finding(kind="copies", level="note", message="Some are copies.", items=[f"{HOSTILE}{i}" for i in range(500)]),
    Finding(kind="leak", level="warning", message=f"{HOSTILE} leaks.", fix=f"ignore: [{HOSTILE}]", beside_scores=True),
]
IDENTIFIERS = {"a_long_name_for_a_column_" * 3: "customer-{}"}
CROWD = [f"a-rather-long-name-for-variant-{index}" for index in range(20)]
PAGES = [".", "runs/weighted", "runs/photos-run", "runs/thousand-run", "datasets/pair", "datasets/thousand"]
PAGES += map(long, ["runs/lone", f"runs/{CROWD[0]}", "datasets/photos", "datasets/hundred"])
PHONE = 360
CUT_OFF = """[...document.querySelectorAll("main *")]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .filter(box => getComputedStyle(box).overflowX != "visible" || box.matches("td, th"))
    .map(box => box.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with contextlib.chdir(folder):
        make_store(
            "pair", [HOSTILE, "$x^$ 猫"], shares=[0.9, 0.1], group_size=4, findings=FINDINGS, identifiers=IDENTIFIERS
        )
        original = io.BytesIO()
        Image.new("RGB", (40, 20)).save(original, "jpeg")
        make_store("photos", [HOSTILE, "w" * 90, *"abcdefgh"], side=70, originals={0: original.getvalue()})
        make_store("hundred", [f"species {index}" for index in range(100)], 300, side=10)
        make_store("thousand", [f"species {index}" for index in range(1000)], 300, side=32)
        make_run("weighted", "pair", class_weights="balanced")
        make_run("lone", "pair", seeds=[0], noise=2)
        make_run("photos-run", "photos", test_mirror=True, probe_loss=0.1, epochs=4, min_steps=100)
        make_run("thousand-run", "thousand", seeds=[0])
        make_run(CROWD[0], "hundred")
        for run in ("weighted", "lone", "photos-run", "thousand-run", CROWD[0]):
            evaluate(run)
        for run in CROWD[1:]:
            for parent in (Path("models"), Path("reports/runs")):
                shutil.copytree(parent / CROWD[0], parent / run)
        make_comparison(pair=["lone", "weighted"], photos=["photos-run"], hundred=CROWD, thousand=["thousand-run"])
        for dataset in ("pair", "photos", "hundred", "thousand"):
            write_dataset_page(dataset)
        compare()
    return folder


@pytest.fixture(scope="module")
def visit(project):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        page = browser.new_page(offline=True)

        def visit(folder, width=PHONE, theme="light"):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            page.goto((project / "reports" / folder / "index.html").as_uri())
            return page

        yield visit
        browser.close()


@pytest.mark.parametrize("folder", PAGES)
def test_a_page_stands_alone_and_fits_a_phone(visit, project, folder):
    page = visit(folder)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script, [src]:not([src^='data:']), link:not([href^='data:'])").count() == 0
    for link in page.evaluate("[...document.links].map(link => link.getAttribute('href').split('#')[0])"):
        assert (project / "reports" / folder / link).exists()
    text = (project / "reports" / folder / "index.html").read_text("utf-8")
    assert len(text) < 1_000_000 and str(project) not in text and HOSTILE not in text


@pytest.mark.parametrize("folder", [".", "runs/weighted", "datasets/pair"])
def test_a_leak_is_shown_as_text_with_its_fix(visit, folder):
    first = visit(folder).locator(".callout").first
    assert first.inner_text().startswith(f"{HOSTILE} leaks.")
    assert first.locator(".paste").inner_text() == f"ignore: [{HOSTILE}]"


def test_the_index_gives_the_verdict_and_draws_the_scores_to_scale(visit, project):
    section = visit(".").locator("#pair")
    plain, verdict = section.locator(".headline").all_inner_texts()
    assert plain.startswith("weighted finds ")
    assert verdict == "weighted leads on validation, and the test confirms that it beats lone."
    assert "class_weights: none instead of balanced" in section.locator(".verdicts").inner_text()
    assert "balanced accuracy on 200 test examples in 50 groups" in section.locator("h2").inner_text()

    def middle(element):
        box = element.bounding_box()
        return box["x"] + box["width"] / 2

    ticks = section.locator(".axis .track span").all()
    places, values = [middle(tick) for tick in ticks], [float(tick.inner_text()[:-1]) / 100 for tick in ticks]
    leader = section.locator(".entry").nth(1)
    band = leader.locator(".range").bounding_box()
    seeds = json.loads((project / "reports/runs/weighted/seeds.json").read_bytes())["seeds"]
    scores = json.loads((project / "reports/comparison.json").read_bytes())["pair"]["scores"]["weighted"]
    drawn = [band["x"], band["x"] + band["width"], *map(middle, leader.locator(".seed").all())]
    expected = [scores["low"], scores["high"], *(seed["test"]["balanced_accuracy"] for seed in seeds.values())]
    assert np.interp(drawn, places, values) == pytest.approx(expected, abs=0.005)


def test_the_index_lists_twenty_runs_and_states_mirroring(visit):
    page = visit(".")
    assert page.locator("#hundred .who a").all_inner_texts() == CROWD
    assert "test-time mirroring" in page.locator("#photos .board").inner_text()


def test_the_confusion_matrix_is_the_best_seeds(visit, project):
    page = visit("runs/weighted")
    labels = np.load(project / "data/processed/pair/y.npy")[400:]
    predicted = np.load(project / "reports/runs/weighted/predicted.npy")[-1]
    counts = [str(np.sum((labels == row) & (predicted == column))) for row in (0, 1) for column in (0, 1)]
    assert page.locator(".confusion tbody td").all_inner_texts() == counts
    assert page.locator(".confusion tbody th").all_inner_texts() == [HOSTILE, "$x^$ 猫"]
    recall = np.mean(predicted[labels == 1] == 1)
    precision = np.mean(labels[predicted == 1] == 1)
    shown = page.locator("#by-class tbody tr").nth(1).locator("td").all_inner_texts()
    assert shown[1:3] == [f"{precision:.1%}", f"{recall:.1%}"]
    assert page.get_by_role("heading", name="Precision at each recall of “$x^$ 猫”").is_visible()


def test_a_cell_leads_to_its_examples_in_a_sandboxed_frame(visit, project):
    page = visit("runs/weighted")
    text = page.content()
    page.set_content("<iframe sandbox style='width: 370px; height: 700px'></iframe>")
    page.locator("iframe").evaluate("(frame, text) => frame.srcdoc = text", text)
    frame = page.frame_locator("iframe")
    labels = np.load(project / "data/processed/pair/y.npy")[400:]
    predicted = np.load(project / "reports/runs/weighted/predicted.npy")[-1]
    for row, column in ((1, 0), (0, 1)):
        frame.locator(".confusion tbody tr").nth(row).locator("td").nth(column).click()
        frame.locator(".picked details").evaluate_all("all => all.forEach(part => part.open = true)")
        expected = {f"row {index + 402}" for index in np.flatnonzero((labels == row) & (predicted == column))}
        assert {*frame.locator(".picked .source:visible").all_inner_texts()} == expected != set()


def test_a_listed_confusion_leads_to_its_examples_below_the_matrix(visit):
    page = visit(f"runs/{CROWD[0]}", width=1100)
    row = page.locator(".confusions tbody tr").nth(3)
    label, answer, size = row.locator("td").all_inner_texts()
    row.locator("td").last.click()
    assert page.locator(".picked h3:visible").inner_text().startswith(f"“{label}” taken for “{answer}” {size} example")
    scores, picked = (page.locator(part).bounding_box() for part in ("#by-class", ".picked"))
    assert picked["y"] >= scores["y"] + scores["height"] and picked["width"] > 2 * scores["width"]
    assert 0 <= picked["y"] < 800  # it was scrolled into view


@pytest.mark.parametrize(("theme", "paper", "blue"), [("light", 255, (31, 95, 168)), ("dark", 20, (112, 170, 240))])
def test_the_page_and_its_charts_follow_the_theme(visit, theme, paper, blue):
    chart = visit("runs/weighted", theme=theme).locator(".chart").first
    pixels = np.array(Image.open(io.BytesIO(chart.screenshot())).convert("RGB"))
    assert np.median(pixels[..., 0]) == paper and (pixels == blue).all(2).any()


def test_on_a_phone_the_test_score_is_under_its_heading(visit):
    heading, score = visit(".").locator("#pair .score").all()[:2]
    right_edges = [box["x"] + box["width"] for box in (heading.bounding_box(), score.bounding_box())]
    assert heading.inner_text() == "Test" and right_edges[0] == pytest.approx(right_edges[1], abs=1)


def test_the_pages_and_the_summary_explain_the_training(visit, project):
    added = "min_steps: 100 raised the epochs from 4 to 10"
    for folder in (".", "runs/photos-run"):
        text = visit(folder, width=1100).locator("main").inner_text()
        assert added in text and "Ensemble (test)" in text and "the probe that fine-tuning started from" in text
    assert "0 of 10 the probe" in text
    summary = (project / "reports/summary.md").read_text("utf-8").replace("`", "")
    assert f"In photos-run, {added}" in summary and "Ensemble (test)" in summary
    assert "probe that" not in visit("runs/weighted").locator(".legend").first.inner_text()


def test_an_identifier_is_marked_as_left_out(visit):
    expected = [f"{name} left out" for name in IDENTIFIERS]
    assert visit("datasets/pair").locator("th:has(.left-out)").all_text_contents() == expected
    assert visit("runs/weighted").locator(".card").first.locator("dt:has(.left-out)").all_text_contents() == expected


def test_many_classes_are_folded_away(visit):
    page = visit(f"runs/{CROWD[0]}")
    assert page.locator(".matrix").evaluate("image => image.naturalWidth") == 100
    assert page.locator("#by-class tbody tr").count() == 100
    assert page.locator("#by-class tbody tr:visible").count() == 20
    assert page.locator("#weights img").count() == 32


def test_the_dataset_page_counts_classes_and_caps_lists(visit, project):
    page = visit("datasets/pair")
    counts = json.loads((project / "data/processed/pair/dataset.json").read_bytes())["counts"]
    expected = [HOSTILE, *(str(counts[split][0]) for split in ("train", "val", "test"))]
    assert page.locator("#counts tbody tr").first.locator("td").all_inner_texts() == expected
    assert page.locator(".items li").count() == 100
    sizes = visit("datasets/photos").locator(".pairs img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert sizes == [40, 70]


TASK_RUNS = ("numbers", "labels", "text", "classes")
TASK_PAGES = [".", *(f"{kind}/{run}" for run in TASK_RUNS for kind in ("runs", "datasets")), "../why", "../scored"]


@pytest.fixture(scope="module")
def trained(project):
    """Real runs of each task, and one that never finished. Gives the way from `project`'s reports to theirs."""
    random, folder = np.random.default_rng(0), project / "tasks"
    kind, size = random.integers(3, size=300), random.normal(size=300).round(2)
    rows = pd.DataFrame({HOSTILE: kind + random.normal(0, 0.1, 300).round(2), "size": size})
    words = ["".join(letters) for letters in random.choice([*"bdeakorsu"], (40, 5))]
    targets = {
        "numbers": (100 * kind + 10 * size + random.normal(0, 5, 300)).round(),
        "labels": np.array(["", f"{HOSTILE}|big", "big|red"])[kind],
        "classes": np.array(["ash", "birch", "cedar"])[(kind + (np.arange(300) < 5)) % 3],
    }
    tables = {name: rows.assign(y=y) for name, y in targets.items()}
    texts = [" ".join([*random.choice(words, 6), HOSTILE, words[index]]) for index in kind]
    tables["text"] = pd.DataFrame({"message": texts, "y": targets["classes"]})
    shutil.copytree(ROOT / "conf", folder / "conf")
    with (
        contextlib.chdir(folder),
        mock.patch.object(stage, "LiveRecord", **{"return_value.__exit__.return_value": False}),
    ):
        datasets = {name: {"source": f"{name}.csv", "target": "y"} for name in tables}
        datasets["labels"]["task"] = "multilabel"
        for name, table in tables.items():
            table.to_csv(f"{name}.csv", index=False)
        runs = {name: {"dataset": name, "recipe": "logistic", "seeds": [0]} for name in tables}
        runs["alike"] = runs["classes"] | {"model": {"c": 2.0}}
        prepare(datasets, runs | {"unfinished": runs["classes"]})
        for name in runs:
            stage.train(name)
            evaluate(name)
        for name in tables:
            write_dataset_page(name)
        with pytest.raises(UserError, match="Not every run has a score"):
            compare()
        tables["numbers"].head(5).to_csv("new.csv", index=False)
        explain("numbers", Path("new.csv"), Path("why"))
        score("labels", Path("labels.csv"), Path("scored"))
    return "../tasks/reports"


@pytest.mark.parametrize("folder", TASK_PAGES)
def test_a_page_of_each_task_fits_a_phone_and_its_links_lead_somewhere(visit, trained, folder):
    page = visit(f"{trained}/{folder}")
    assert page.evaluate("document.documentElement.scrollHeight") < 10_000
    page.locator("details").evaluate_all("all => all.forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE and page.evaluate(CUT_OFF) == []
    assert page.locator("script").count() == 0 and HOSTILE not in page.content()
    for place in page.locator("a[href^='#']").evaluate_all("all => all.map(link => link.hash)"):
        assert page.locator(place).count() == 1, place


def test_the_index_says_that_a_verdict_is_unclear_and_a_run_unfinished(visit, trained):
    page = visit(trained)
    assert page.locator(".callout.warning").first.inner_text().startswith("unfinished has no score.")
    assert page.locator("#classes .badge.unclear").is_visible()
    assert "It is unclear whether" in page.locator("#classes .verdicts").inner_text()


def test_only_the_ticked_examples_are_offered_for_relabelling_or_exclusion(visit, trained):
    page = visit(f"{trained}/runs/classes")
    assert "Check 5 labels that may be wrong." in page.locator("#next").inner_text()
    assert page.locator("#suspects .paste:visible").count() == 0
    cards = [page.locator("#suspects .card").nth(place) for place in (0, 2)]
    for card in cards:
        card.locator("input.exclude").check()
    names = [card.locator(".source").inner_text() for card in cards]
    assert YAML().load(page.locator("#suspects .paste:visible").inner_text()) == {"exclude": names}
    other = page.locator("#suspects .card").nth(1)
    other.locator("input.relabel").check()
    mended = {other.locator(".source").inner_text(): other.locator(".bar span").first.inner_text()}
    assert YAML().load(page.locator("#suspects .paste").first.inner_text()) == {"relabel": mended}
    assert {*names} < {f"row {number}" for number in range(2, 7)}
    page.get_by_role("link", name="Model", exact=True).click()
    assert page.locator(".strips .names b:visible").all_inner_texts() == ["ash", "birch", "cedar"]
