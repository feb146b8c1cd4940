"""What a user finds in MLflow: the runs, their scores, the logged models and the pages."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import chdir, closing, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from unittest import mock
from urllib.parse import urlparse

import numpy as np
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from projects import (
    IRIS,
    ROOT,
    call_steadfit,
    free_port,
    kill_tree,
    long,
    mlflow_client,
    prepare,
    runs_named,
    wait_for,
    write_params,
)

import steadfit
from steadfit import paths
from steadfit.commands import cli
from steadfit.errors import UserError
from steadfit.models.trained.loader import read_manifest, saved_scores
from steadfit.models.trained.served import Served
from steadfit.models.trained.weights import WEIGHTS
from steadfit.report.dataset_page import write_dataset_page
from steadfit.stages.compare.stage import compare
from steadfit.stages.configure.stage import configure
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.tracking import live, ui
from steadfit.tracking.client import CURVES, DESCRIPTION_TAG, Tracker, check_store, connect, import_mlflow
from steadfit.tracking.model import save_mlflow_model
from steadfit.tracking.pages import BY_DATASET, comparison_files, for_a_frame
from steadfit.tracking.runs import describe_dataset
from steadfit.tracking.sync import COMPARISON_TAG, sync

RUNS = {
    "linear": {"dataset": "iris", "recipe": "logistic", "seeds": [0], "ignore": ["petal width (cm)"]},
    "network": {"dataset": "iris", "recipe": "dense", "epochs": 1, "min_steps": None, "accelerator": "cpu"},
}
PAGES = {"report": "runs/network", "dataset": "datasets/iris", "comparison": "."}  # by their folder in MLflow
PATIENCE = 120_000  # milliseconds, for a machine that is busy with other tests


@pytest.fixture(scope="module")
def trained(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("mlflow")
    shutil.copytree(ROOT / "conf", folder / "conf")
    shutil.copy(empty_store, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        prepare({"iris": IRIS}, RUNS)
        for run in RUNS:
            train(run)
            evaluate(run)
        write_dataset_page("iris")
        compare()
        sync()
    return folder


@pytest.fixture
def client(trained, monkeypatch):
    monkeypatch.chdir(trained)
    return mlflow_client(trained)


@pytest.fixture
def empty_models(monkeypatch):
    """Saving an MLflow model is slow, and these tests load none."""
    monkeypatch.setattr("steadfit.tracking.model.save_mlflow_model", lambda _, folder: folder.mkdir())


def accuracy(run, split):
    return json.loads((paths.RUN_REPORTS / run / paths.METRICS).read_text())[split]["accuracy"]


def test_a_page_is_logged_whole_with_what_disables_its_links(client):
    (run,) = runs_named(client, "network")
    logged = Path("mlruns/iris", run.info.run_id, "artifacts")
    for folder, original in PAGES.items():
        page = (paths.REPORTS / original / paths.PAGE).read_text(encoding="utf-8")
        assert (logged / folder / paths.PAGE).read_text(encoding="utf-8") == for_a_frame(page)


def test_no_artifact_has_a_relative_link(client):
    texts = [path for path in Path("mlruns").rglob("*") if path.suffix in (".html", ".md") and "code" not in path.parts]
    assert {"index.html", "summary.md"} <= {path.name for path in texts}
    for path in texts:
        link = r'<a\b[^>]*href="([^"]*)"' if path.suffix == ".html" else r"\]\(([^)]*)\)"
        assert not [to for to in re.findall(link, path.read_text("utf-8")) if not to.startswith("https://")], path


def test_a_runs_description_has_its_score_and_verdict_until_the_user_writes_one(client):
    (run,) = runs_named(client, "network")
    text = run.data.tags[DESCRIPTION_TAG]
    assert "in 100 examples" in text and f"{accuracy('network', 'test'):.2%}" in text
    assert "95% interval" in text and "linear" in text
    client.set_tag(run.info.run_id, DESCRIPTION_TAG, "My notes")
    client.delete_tag(run.info.run_id, COMPARISON_TAG)  # as if the comparison had changed
    sync()
    assert client.get_run(run.info.run_id).data.tags[DESCRIPTION_TAG] == "My notes"


def test_a_model_that_draws_no_random_numbers_is_shown_with_no_seeds(untracked):
    prepare({"iris": IRIS}, {"a": {"dataset": "iris", "recipe": "logistic"}})
    train("a")
    evaluate("a")
    page = (paths.RUN_REPORTS / "a" / paths.PAGE).read_text("utf-8")
    assert "no random numbers" in page and not re.search("3 seeds|by seed|Ensemble", page)


def test_a_blends_curves_are_named_as_its_networks(tracked):
    point = {"step": 1, "epoch": 1, "train_loss": 0.5, "val_loss": 0.6, "val_score": 0.7}
    with connect() as tracker:
        run = tracker.start(tracker.experiment("d"), "a", {}, {})
        for _ in range(2):
            tracker.log_curves(run, [point], of_blend=True)
        logged = tracker.client.get_run(run.id).data.metrics
    assert {*logged} == {f"network_alone/{key}" for key in ("epoch", "train_loss", "val_loss", "val_score")}
    assert len(stored()[1]) == 4


def test_the_command_gives_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"steadfit {version('steadfit')}\n"


def test_each_run_has_one_logged_model_even_after_an_interrupted_record(client):
    (parent,) = runs_named(client, "network")
    client.delete_tag(parent.info.run_id, "model_hash")  # as if it had been stopped just before its last step
    sync()
    sync()
    models = client.search_logged_models([parent.info.experiment_id])
    assert len(models) == len({path.stat().st_ino for path in Path("mlruns").rglob(WEIGHTS)}) == len(RUNS)
    for name in RUNS:
        (run,) = runs_named(client, name)
        (model,) = [model for model in models if model.source_run_id == run.info.run_id]
        outputs = client.get_run(run.info.run_id).outputs.model_outputs
        assert (model.name, model.status, [output.model_id for output in outputs]) == (name, "READY", [model.model_id])
        assert len(run.inputs.dataset_inputs) == 1
        best = saved_scores(paths.MODELS / name)[str(read_manifest(paths.MODELS / name).best_seed)]
        latest = {metric.key: metric.value for metric in sorted(model.metrics, key=lambda metric: metric.timestamp)}
        assert latest == {"Test accuracy": best["test"]["accuracy"], "Validation accuracy": best["val"]["accuracy"]}
        assert run.data.metrics["Test accuracy"] == pytest.approx(accuracy(name, "test"))
        assert run.data.metrics["Validation accuracy"] == pytest.approx(accuracy(name, "val"))


def test_each_run_and_seed_has_its_data_and_main_scores(client):
    digest = read_manifest(paths.MODELS / "linear").data_hash[:12]
    for name in ("linear", "linear seed 0", "network seed 2"):
        (run,) = runs_named(client, name)
        data = run.inputs.dataset_inputs[0].dataset
        assert (data.name, data.digest, json.loads(data.source)) == ("iris", digest, {"uri": IRIS["source"]})
        assert json.loads(data.profile) == {"num_rows": 150}
        assert {"Test accuracy", "Validation accuracy"} <= set(run.data.metrics)


def test_a_datasets_record_has_types_but_no_home_folder_and_never_another_versions_source(workspace, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: workspace)
    draw = np.random.default_rng(0)
    rows = {"weight": draw.normal(size=60), "plan": draw.choice(["basic", "gold"], 60), "left": ["no", "yes"] * 30}
    for name in ("a.csv", "b.csv"):
        pd.DataFrame(rows).to_csv(name, index=False)
    run = {"a": {"dataset": "d", "recipe": "logistic"}}
    prepare({"d": {"source": str(workspace / "a.csv"), "target": "left"}}, run)
    described = describe_dataset("d")
    assert json.loads(described["source"]) == {"uri": "~/a.csv"}
    columns = json.loads(described["schema"])["mlflow_colspec"]
    assert columns == [{"name": "weight", "type": "double"}, {"name": "plan", "type": "string"}]
    assert describe_dataset("d", "an earlier hash") is None
    write_params(workspace, {"d": {"source": "b.csv", "target": "left"}}, run)
    configure()
    assert describe_dataset("d") is None


def test_a_figure_is_logged_again_only_if_it_differs_by_more_than_rounding(tracked):
    with connect() as tracker:
        run = tracker.start(tracker.experiment("d"), "a", {}, {})
        for value in (0.3, 0.1 + 0.2, float(np.float32(0.3)), 0.3001):
            tracker.log_figures(run, {"score": value})
    assert [value for *_, value in stored()[1]] == [0.3, 0.3001]


def test_a_run_gets_only_its_datasets_comparison_and_one_value_for_each_score_of_its_folds(tracked, empty_models):
    folded = IRIS | {"split": {"folds": 3}, "metric": "macro_f1"}
    runs = {f"of-{name}": {"dataset": name, "recipe": "logistic", "seeds": [0]} for name in ("my_set_2", "my_set")}
    prepare({"my_set_2": IRIS, "my_set": folded}, runs | {"my_set_2-untrained": runs["of-my_set_2"]})
    for run in runs:
        train(run)
        evaluate(run)
    write_dataset_page("my_set")
    with pytest.raises(UserError, match="Not every run has a score"):
        compare()
    sync()
    (run,) = runs_named(mlflow_client(tracked), "of-my_set")
    folder = Path("mlruns/my_set", run.info.run_id, "artifacts/comparison")
    assert list(json.loads((folder / "comparison.json").read_bytes())) == ["my_set"]
    texts = [(folder / name).read_text(encoding="utf-8") for name in ("index.html", "summary.md")]
    for text in (*texts, steadfit.load("of-my_set")._repr_markdown_()):
        plain = text.replace("\\", "")
        assert "of-my_set" in plain and "95% interval" in plain and "my_set_2" not in plain
    values = [value for name, key, _, value in stored()[1] if (name, key) == ("of-my_set", "Validation macro_f1")]
    assert values == [json.loads((paths.RUN_REPORTS / "of-my_set" / paths.METRICS).read_text())["val"]["macro_f1"]]
    assert values != [pytest.approx(run.data.metrics["Validation macro_f1 - mean of folds"])]

    BY_DATASET.unlink()  # as an earlier release left the project, whose pages tell of both datasets
    assert comparison_files("my_set") == {"comparison.json": (folder / "comparison.json").read_text(encoding="utf-8")}


def stored():
    """The names and statuses of the runs, every point of every metric, and the artifacts."""
    with closing(sqlite3.connect("mlflow.db")) as store:
        runs = sorted(store.execute("SELECT name, status FROM runs"))
        points = sorted(store.execute("SELECT name, key, step, value FROM metrics JOIN runs USING (run_uuid)"))
    return runs, points, sorted(path.name for path in Path("mlruns").rglob("*") if path.is_file())


@contextmanager
def unrecorded(trained, empty_store, folder):
    """Inside a copy of the project that has one run, and an empty store."""
    with (
        chdir(shutil.copytree(trained, folder / "copy", ignore=shutil.ignore_patterns("mlruns"))),
        mock.patch("steadfit.tracking.model.save_mlflow_model", lambda _, folder: folder.mkdir()),  # it is slow
    ):
        shutil.copy(empty_store, ".")
        write_params(Path(), {"iris": IRIS}, {"network": RUNS["network"]})
        yield


@pytest.fixture(scope="module")
def whole_record(trained, empty_store, tmp_path_factory):
    with unrecorded(trained, empty_store, tmp_path_factory.mktemp("whole")):
        sync()
        return stored()


def test_the_comparison_is_recorded_from_the_files_of_an_earlier_release(trained, whole_record, empty_store, tmp_path):
    with unrecorded(trained, empty_store, tmp_path):
        BY_DATASET.write_text(json.dumps({"format": 1, "datasets": {"iris": {"comparison.json": "of a later commit"}}}))
        files = comparison_files("iris")
        assert files["index.html"] == (paths.REPORTS / paths.PAGE).read_text(encoding="utf-8")
        BY_DATASET.unlink()
        assert comparison_files("iris") == files
        sync()
        assert stored() == whole_record


@pytest.mark.parametrize("method", ["log_model", long("log_curves"), "log_figures", long("log_file"), long("log_text")])
def test_a_record_that_is_cut_short_ends_as_one_that_was_not(trained, whole_record, empty_store, tmp_path, method):
    write = getattr(Tracker, method)

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with unrecorded(trained, empty_store, tmp_path):
        with mock.patch.object(Tracker, method, write_and_stop), pytest.raises(KeyboardInterrupt):
            sync()
        sync()
        assert stored() == whole_record


@pytest.mark.parametrize(
    ("command", "in_experiment", "recorded"),
    [
        ("evaluate linear", False, False),
        ("evaluate linear", True, True),
        ("compare", False, True),
        ("scores", False, True),
    ],
)
def test_a_runs_scores_are_recorded_though_another_has_none(
    trained, empty_store, tmp_path, monkeypatch, command, in_experiment, recorded
):
    if in_experiment:
        monkeypatch.setenv("DVC_EXP_BASELINE_REV", "0" * 40)
    with unrecorded(trained, empty_store, tmp_path):
        prepare({"iris": IRIS}, {"linear": RUNS["linear"], "untrained": RUNS["linear"]})
        with nullcontext() if "evaluate" in command else pytest.raises(SystemExit, match="Not every run has a score"):
            call_steadfit(*command.split())
        runs = runs_named(mlflow_client(Path()), "linear")
    assert any("test_accuracy" in run.data.metrics for run in runs) == recorded


def test_live_curves_leave_no_thread_lock_or_connection_for_a_forked_worker(tracked, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    monkeypatch.setattr(live, "FLUSH_SECONDS", 0)
    import_mlflow.cache_clear()  # an earlier test may have put the environment back
    threads = set(threading.enumerate())
    record = live.LiveRecord("a", {"dataset": "d", "seeds": [0]}, "data", {"git_commit": "none"}, "key")
    for steps in ([1, 2], [2, 3]):
        record.add(0, [dict.fromkeys(CURVES, 0.5) | {"step": step, "val_score": 0.5} for step in steps])
    assert set(threading.enumerate()) <= threads
    assert str((tracked / "mlflow.db").resolve()) not in [file.path for file in psutil.Process().open_files()]
    check_store()
    assert [step for _, key, step, _ in stored()[1] if key == "val_loss"] == [1, 2, 3]


def test_the_logged_model_holds_only_the_seed_that_answers(client, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the source
    address = f"runs:/{runs_named(client, 'network')[0].info.run_id}/model"
    saved = Served(paths.MODELS / "network")
    names = [column.name for column in saved.manifest.columns]
    rows = pd.DataFrame(np.random.default_rng(0).uniform([5, 2.5, 2, 0.5], [7, 4, 6, 2], (20, 4)), columns=names)
    model = mlflow.pyfunc.load_model(address)
    assert model.metadata.signature.inputs.input_names() == names
    assert model.metadata.metadata["column_types"] == dict.fromkeys(names, "double")
    for frame in (rows, np.ceil(rows).astype(int), rows.astype(str)):
        pd.testing.assert_frame_equal(model.predict(frame), saved.predict(frame))

    logged = Path(mlflow.artifacts.download_artifacts(f"{address}/data/bundle", dst_path="downloaded"))
    assert len(saved.manifest.seeds) == 3
    assert read_manifest(logged).seeds == [saved.manifest.best_seed]
    assert (logged / WEIGHTS).stat().st_size < 0.4 * (saved.folder / WEIGHTS).stat().st_size


def test_a_store_with_no_hard_links_gets_a_copy_of_the_model(tracked, monkeypatch):
    def refuse(*_):
        raise OSError("Operation not permitted")

    monkeypatch.setattr("os.link", refuse)
    Path("saved").mkdir()
    Path("saved/MLmodel").write_text("whole")
    with connect() as tracker:
        run = tracker.start(tracker.experiment("d"), "a", {}, {"steadfit.run": "a"})
        tracker.log_model(run, Path("saved"))
    assert Path("mlruns/d", run.id, "artifacts/model/MLmodel").read_text() == "whole"


def test_damaged_weights_are_not_logged(trained, tmp_path):
    bundle = shutil.copytree(trained / paths.MODELS / "network", tmp_path / "bundle")
    weights = bytearray((bundle / WEIGHTS).read_bytes())
    weights[-1] ^= 1
    (bundle / WEIGHTS).write_bytes(weights)
    with pytest.raises(UserError, match="is damaged"):
        save_mlflow_model(bundle, tmp_path / "logged")


def test_ui_gives_a_shared_servers_addresses_without_the_password(client, monkeypatch, capsys):
    client.create_experiment("of another program")
    monkeypatch.setattr(ui, "tracking_uri", lambda: "https://me:se@cret@127.0.0.1:1/team/")  # only printed
    ui.ui(0)
    experiment = client.get_experiment_by_name("iris").experiment_id
    assert capsys.readouterr().out.splitlines() == [
        "The runs are on the server at https://***@127.0.0.1:1/team/",
        f"  iris  https://127.0.0.1:1/team/#/experiments/{experiment}/runs?workflowType=machine_learning"
        "&viewStateShareKey=scores",
        'To keep the scores in that table when you go back to it, click "Override saved view" once.',
    ]
    (view,) = (json.loads(tag) for key, tag in client.get_experiment(experiment).tags.items() if key.endswith("scores"))
    assert view["name"] == "Scores" and "metrics.`Test accuracy`" in json.loads(view["state"])["selectedColumns"]


@pytest.fixture
def page(client, tmp_path):
    """A fresh browser, at the address that `steadfit ui` prints."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    log = tmp_path / "ui.log"  # a pipe that nobody reads would fill up, and the server would then hang
    command = [Path(sys.executable).with_name("steadfit"), "ui", "--port", str(free_port())]
    with log.open("w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT)

    def printed():
        assert server.poll() is None, log.read_text()
        return re.search(r"^  iris  (\S+)\n", log.read_text(), re.MULTILINE)

    try:
        wait_for(printed)
        address = printed()[1]
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.route(lambda url: urlparse(url).netloc != urlparse(address).netloc, lambda route: route.abort())
            page.route("**/ajax-api/*/mlflow/assistant/**", lambda route: route.abort())  # it seeks language models
            page.set_default_timeout(PATIENCE)
            expect.set_options(timeout=PATIENCE)
            page.goto(address)
            yield page
    finally:
        expect.set_options(timeout=None)
        kill_tree(server)
        print(log.read_text())  # pytest shows it if the test fails


@pytest.mark.long
def test_the_guides_steps_work_in_a_fresh_browser(page, client):
    for name in RUNS:
        score = runs_named(client, name)[0].data.metrics["Test accuracy"]
        cells = page.get_by_role("gridcell", name=re.compile(f"^{str(score).removesuffix('.0')}$"))
        expect(cells.first).to_be_in_viewport()
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
        row.get_by_role("checkbox", name="toggle row selection").check()
    expect(page.get_by_role("columnheader", name="Test accuracy").first).to_be_in_viewport()
    expect(page.get_by_role("gridcell", name=re.compile(r"iris \(\w{12}\)"))).to_have_count(len(RUNS))
    page.get_by_role("button", name="Compare", exact=True).click()

    # The first screen plots the validation score, and the table of metrics starts with the main scores.
    expect(page.locator(".axis-title", has_text="Validation accuracy")).to_be_in_viewport()
    columns = page.get_by_role("row", name="Run Name:").get_by_role("cell")
    expect(columns).to_have_count(len(RUNS))
    order = columns.all_inner_texts()
    assert sorted(order) == list(RUNS)
    names, values = page.get_by_role("grid").first, page.get_by_role("grid").last
    expect(names).to_have_text(re.compile(r"^Test accuracy\s*Validation accuracy"))
    expect(page.get_by_role("grid")).to_have_count(2)
    expect(values).to_contain_text(re.compile(r"\d"))
    shown = [float(value) for value in values.inner_text().split()[:4]]
    assert shown == pytest.approx([accuracy(run, split) for split in ("test", "val") for run in order], abs=0.001)
    expect(page.get_by_role("row").filter(has_text="optimizer.lr")).to_contain_text("0.01")

    (run,) = runs_named(client, "network")
    page.get_by_role("link", name=run.info.run_id).click()
    expect(page.get_by_role("heading", name="Logged models (1)")).to_be_visible()
    expect(page.get_by_role("grid").get_by_role("link", name="network", exact=True).first).to_be_visible()

    page.get_by_role("tab", name="Artifacts").click()
    preview = page.frame_locator("iframe.mlflow-html-iframe")
    assert len(list(Path("mlruns/iris", run.info.run_id).glob("artifacts/*/*.html"))) == len(PAGES)
    for folder, original in PAGES.items():
        html = (paths.REPORTS / original / paths.PAGE).read_text(encoding="utf-8")
        page.get_by_text(folder, exact=True).click()
        branch = page.get_by_role("listitem").filter(has=page.get_by_text(folder, exact=True))
        branch.get_by_text(paths.PAGE).click()
        expect(preview.locator("title").first).to_have_js_property("innerHTML", re.search("<title>(.*?)</", html)[1])
        expect(preview.get_by_role("heading", level=1)).to_be_visible()
        expect(preview.locator("nav:visible, .links:visible")).to_have_count(0)
        expect(preview.get_by_role("link")).to_have_count(0)
    preview.locator(".who a", has_text="network").click()
    expect(preview.locator(".headline.plain")).to_be_visible()


@pytest.mark.parametrize("method", ["log_artifact", long("log_artifacts")])
def test_an_artifact_stores_error_costs_no_training(tracked, empty_models, monkeypatch, capsys, method):
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    class S3UploadFailedError(Exception):
        """As boto3's, it is neither an OSError nor one of MLflow's."""

    def refuse(*_, **__):
        raise S3UploadFailedError("Failed to upload: An error occurred (AccessDenied)")

    prepare({"d": IRIS}, {"a": {"dataset": "d", "recipe": "logistic", "seeds": [0]}})
    with monkeypatch.context() as patch:
        patch.setattr(LocalArtifactRepository, method, refuse)
        train("a")
    assert re.search(r"warning: .*AccessDenied.*`steadfit sync`", capsys.readouterr().err, re.DOTALL)
    sync()
    assert [run.info.status for run in runs_named(mlflow_client(tracked), "a")] == ["FINISHED"]
