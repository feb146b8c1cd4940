"""The real pipeline, through DVC. The tests share one project, and each leaves it up to date.

A stage takes seconds to start. So most stages run in the test's process, and `make long` starts each as a user's
DVC does. `dvc status` tells which stages would rerun, where a test is not about what DVC does to files.
"""

import json
import re
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import pandas as pd
import pytest
from image_samples import photo
from projects import DIGITS, ONE_SPLIT, ROOT, Project, contents, long, prepare, runs_named, write_params

from steadfit.stages.configure.stage import configure
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

pytestmark = pytest.mark.slow

DATASETS = {"digits": DIGITS}
RUNS = {
    "wide": {"dataset": "digits", "recipe": "dense", "seeds": [0, 1], "epochs": 4, "optimizer": {"lr": 0.003}},
    "conv": {"dataset": "digits", "recipe": "fast", "seeds": [0], "steps": 40, "augment": {"shift": 1}},
}
RUNS = {name: entry | {"accelerator": "cpu"} for name, entry in RUNS.items()}


@pytest.fixture(scope="module")
def project(tmp_path_factory, empty_store):
    project = Project.create(tmp_path_factory.mktemp("a project"), DATASETS, RUNS)
    shutil.copy(empty_store, project.folder)
    project.first_stages, _ = project.repro_here()
    project.first_output = project.output
    project.commit()
    return project


@contextmanager
def edited(project, datasets=DATASETS, runs=RUNS):
    write_params(project.folder, datasets, runs)
    try:
        yield
    finally:
        project.run("git", "checkout", "-q", ".")
        project.run("git", "clean", "-qf", "build/config")
        with project.dvc() as repo:
            repo.checkout()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_the_first_run_does_everything_and_the_second_nothing(project):
    stages = "compare configure download@digits evaluate@conv evaluate@wide preprocess@digits"
    stages += " train@conv train@wide"
    assert project.first_stages == stages.split()
    assert "Report: reports/index.html" in project.first_output
    assert project.stale() == []
    assert json.loads((project.folder / "reports/runs/wide/metrics.json").read_text())["test"]["accuracy"] > 0.9
    assert project.run("git", "status", "--porcelain") == ""


def test_mlflow_has_each_run_with_its_seeds_curves_scores_and_files(project, monkeypatch):
    client = project.mlflow()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)  # where MLflow looks for a run's logged model
    (parent,) = runs_named(client, "wide")
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert client.get_experiment(parent.info.experiment_id).name == "digits"
    assert sorted(child.info.run_name for child in children) == ["wide seed 0", "wide seed 1"]
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert (parent.data.params["optimizer.lr"], parent.data.params["model.hidden"]) == ("0.003", "[256, 128]")

    metrics = json.loads((project.folder / "reports/runs/wide/metrics.json").read_text())
    assert parent.data.metrics["test_accuracy"] == pytest.approx(metrics["test"]["accuracy"])
    for key in ("train_loss", "train_accuracy", "val_loss", "val_accuracy", "train_seconds", "test_macro_f1"):
        assert parent.data.metrics[key] == pytest.approx(sum(child.data.metrics[key] for child in children) / 2)
    assert [point.step for point in client.get_metric_history(parent.info.run_id, "val_loss")] == [19, 38, 57, 76]

    tags = parent.data.tags
    assert tags["git_commit"] == project.run("git", "rev-list", "--max-parents=0", "HEAD").strip()
    assert tags["data_hash"] == json.loads((project.folder / "data/processed/digits/dataset.json").read_text())["hash"]
    assert (tags["device"], tags["precision"]) == ("cpu", "float32")
    assert tags["version.torch"].startswith("2.")
    files = {
        file.path
        for folder in (None, "model", "report", "comparison")
        for file in client.list_artifacts(parent.info.run_id, folder)
    }
    assert {"config.yaml", "model/MLmodel", "report/index.html", "comparison/index.html"} <= files


def test_an_edit_reruns_only_its_run_and_undoing_it_restores_from_the_cache(project, tmp_path):
    before = contents(project.folder / "models") | contents(project.folder / "reports")
    stages = ["compare", "configure", "evaluate@wide", "train@wide"]
    with edited(project, runs=RUNS | {"wide": RUNS["wide"] | {"optimizer": {"lr": 1e-5}}}):
        assert project.repro_here() == (stages, [])
        assert re.search(r"runs\.wide\.optimizer\.lr\s+0\.003\s+1e-05", project.run_here("dvc", "params", "diff"))
        assert "test.accuracy" in project.run_here("dvc", "metrics", "diff")
        project.run_here("dvc", "get", ".", "models/wide", "--rev", "HEAD", "--out", str(tmp_path / "earlier"))
        assert (
            contents(tmp_path / "earlier").items()
            < {name.removeprefix("wide/"): content for name, content in before.items()}.items()
        )
        write_params(project.folder, DATASETS, RUNS)
        assert project.repro_here() == (["compare", "configure"], ["evaluate@wide", "train@wide"])
        assert contents(project.folder / "models") | contents(project.folder / "reports") == before


@pytest.mark.parametrize(
    ("datasets", "runs", "stages"),
    [
        long(DATASETS, {"conv": RUNS["conv"]}, []),
        long(DATASETS, RUNS | {"conv": RUNS["conv"] | {"steps": 41}}, ["train@conv"]),
        (DATASETS, RUNS | {"conv": RUNS["conv"] | {"baseline": "wide"}}, []),
        (DATASETS, RUNS | {"new": RUNS["wide"]}, ["evaluate@new", "train@new"]),
        ({"digits": DIGITS | {"split": {"test": 0.3}}}, RUNS, ["preprocess@digits"]),
    ],
    ids=["a removed run", "a run's setting", "a baseline", "a new run", "the split"],
)
def test_a_setting_reaches_only_the_stages_that_use_it(project, datasets, runs, stages):
    with edited(project, datasets, runs), chdir(project.folder):
        configure()
        assert project.stale() == ["compare", "configure", *stages]


@pytest.mark.parametrize(
    ("packages", "stages"),
    [
        (["commands", "tracking"], []),
        long(["stages/compare"], ["compare"]),
        long(["stages/evaluate"], ["evaluate@conv", "evaluate@wide"]),
        (["report"], ["compare", "evaluate@conv", "evaluate@wide", "preprocess@digits"]),
        (["stages/train"], ["train@conv", "train@wide"]),
    ],
)
def test_a_change_of_code_reaches_only_the_stages_that_use_it(project, packages, stages):
    with edited(project):
        for package in packages:
            append(project.folder / "src/steadfit" / package / "__init__.py", "# edited\n")
        assert project.stale() == stages


@pytest.mark.long
def test_the_report_drops_a_removed_run_and_takes_a_new_style_with_no_training(project):
    with edited(project, runs={"conv": RUNS["conv"]}):
        append(project.folder / "src/steadfit/report/templates/style.css", "h1 { color: papayawhip; }\n")
        assert project.repro() == (["compare", "configure", "evaluate@conv", "preprocess@digits"], [])
        assert json.loads((project.folder / "reports/comparison.json").read_text())["digits"]["others"] == {}
        page = (project.folder / "reports/index.html").read_text(encoding="utf-8")
        assert "papayawhip" in page and "runs/wide" not in page


def test_clean_deletes_what_was_removed_and_none_of_the_users_files(project, tmp_path, monkeypatch, capsys):
    from steadfit.commands.clean import clean

    monkeypatch.chdir(shutil.copytree(project.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("src", ".git")))
    shutil.copytree("models/wide", "models/my-copy")
    for name in ("models/wide/notes.txt", "build/resume/wide/mine.pt", "data/raw/digits/mine.csv"):
        Path(name).write_text("mine")
    append(Path("reports/runs/wide/predictions.csv"), "my remark")
    before = {name for name in contents(Path()) if not name.startswith("build/fits/")}
    clean()
    assert re.findall(r"B  (\S+)", capsys.readouterr().out) == ["build/fits/"]
    write_params(Path(), DATASETS, {"conv": RUNS["conv"]})
    clean(dry_run=True)
    assert set(contents(Path())) == set(before)
    listed = set(re.findall(r"B  (\S+)", capsys.readouterr().out))
    clean()
    assert listed == set(before) - set(contents(Path()))
    assert {
        name
        for name in contents(Path())
        if "wide" in name and not name.startswith(("mlruns", "build/config", "build/encoders"))
    } == {
        "models/wide/notes.txt",
        "build/resume/wide/mine.pt",
        "reports/runs/wide/predictions.csv",
    }
    assert all("wide" in name for name in listed)

    write_params(Path(), {"other": DIGITS}, {"new": RUNS["conv"] | {"dataset": "other"}})
    page = Path("reports/datasets/digits/index.html")
    written = page.read_bytes()
    page.write_bytes(written.replace(b"<main>", b"<main>My remark"))
    clean()
    assert b"My remark" in page.read_bytes()
    page.write_bytes(written)
    clean()
    assert list(contents(Path("data"))) == ["raw/digits/mine.csv"]
    assert not Path("reports/datasets/digits").exists()
    assert sorted(path.name for path in Path("models").iterdir()) == ["my-copy", "wide"]


def test_dvc_neither_deletes_nor_caches_the_users_files(project, monkeypatch, tmp_path):
    folders = ("build/config", "build/config/runs", "data/raw/digits", "data/processed/digits", "models/wide")
    folders += ("models/wide/onnx", "build/resume/wide", "reports", "reports/runs/wide", "reports/datasets")
    folders += ("reports/datasets/digits", "reports/datasets/mine")
    names = [f"{folder}/{name}" for folder in folders for name in ("notes.txt", "mine.yaml", "NOTES")]
    notes = [project.folder / name for name in (*names, "reports/datasets/mine/index.html")]
    for path in notes:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    write_params(project.folder, DATASETS, {"wide": RUNS["wide"]})
    assert len(project.repro_here("--force")[0]) == 6
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.mlflow().tracking_uri)
    logged = project.mlflow().list_artifacts(runs_named(project.mlflow(), "wide")[0].info.run_id, "model/data/bundle")
    assert sorted(Path(file.path).name for file in logged) == ["model.json", "weights.safetensors"]

    docs = "".join(page.read_text("utf-8") for page in sorted(ROOT.glob("docs/**/*.md")))
    way_back = re.search(r"git checkout COMMIT [^`\n]*dvc checkout[^`\n]*", docs)[0]
    project.run("sh", "-c", way_back.replace("COMMIT", "HEAD"))
    assert b"mine" not in contents(project.folder / ".dvc/cache").values()
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("cache")))
    (copy.folder / "reports/datasets/digits/index.html").unlink()
    copy.run_here("dvc", "checkout", "--force", fails=True)  # as a pull does when the remote lacks a file
    kept = [(each.folder / path.relative_to(project.folder)).exists() for each in (project, copy) for path in notes]
    for path in notes:
        path.unlink(missing_ok=True)
    project.run("git", "checkout", "-q", ".")
    assert all(kept)
    assert project.stale() == []


def test_dvc_shows_metrics_and_plots(project):
    shown = json.loads(project.run("dvc", "metrics", "show", "--json"))[""]["data"]
    assert shown["reports/runs/wide/metrics.json"]["data"]["parameters"] == 50_826
    project.run_here("dvc", "plots", "show")
    page = (project.folder / "dvc_plots/index.html").read_text(encoding="utf-8")
    (chart,) = map(json.loads, re.findall(r"var spec = (.*);", page))
    assert chart["spec"]["encoding"]["color"]["field"] == "run"
    for run in RUNS:
        curves = pd.read_csv(project.folder / "reports/runs" / run / "curves.csv", dtype=str)
        drawn = pd.DataFrame(point for point in chart["data"]["values"] if point["run"] == run)
        columns = ["epoch", "val_score", "val_loss", "train_loss"]
        assert drawn[columns].to_dict("list") == curves[columns].to_dict("list")


def test_a_clone_pulls_the_same_reports_and_sync_rebuilds_mlflow(project, tmp_path, empty_store):
    project.run_here("dvc", "remote", "add", "--local", "-d", "shared", str(tmp_path / "remote"))
    project.run_here("dvc", "push")
    project.run("git", "clone", "-q", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    clone.run_here("dvc", "remote", "add", "--local", "-d", "shared", str(tmp_path / "remote"))
    clone.run_here("dvc", "pull")
    assert contents(clone.folder / "build/config") == contents(project.folder / "build/config")
    assert clone.stale() == []
    assert contents(clone.folder / "reports") == contents(project.folder / "reports")

    shutil.copy(empty_store, clone.folder)
    clone.run_here("steadfit", "sync")
    (rebuilt,) = runs_named(clone.mlflow(), "conv")
    assert rebuilt.data.metrics == runs_named(project.mlflow(), "conv")[0].data.metrics


def test_two_clean_runs_give_the_same_bytes(project, untracked):
    prepare(DATASETS, RUNS)
    train("conv")
    evaluate("conv")
    for folder in ("data/processed", "models/conv", "reports/runs/conv"):
        assert contents(untracked / folder) == contents(project.folder / folder)


@pytest.mark.long
def test_stages_in_separate_processes_give_the_same_bytes(project, tmp_path):
    other = Project.create(tmp_path, DATASETS, RUNS)
    assert other.repro()[0] == project.first_stages
    assert other.stale() == []
    for folder in ("data/processed", "models", "reports/runs"):
        assert contents(tmp_path / folder) == contents(project.folder / folder)


@pytest.mark.long
def test_experiments_reach_the_projects_own_store(project):
    with edited(project):
        project.run(
            "dvc", "exp", "run", "--queue", "-n", "queued", "-S", "runs.wide.optimizer.lr=0.002", "evaluate@wide"
        )
        project.run("dvc", "queue", "start")
        project.run("dvc", "exp", "run", "-n", "direct", "-S", "runs.wide.optimizer.lr=0.001", "evaluate@wide")
        project.run("dvc", "exp", "run", "--run-all")
        table = project.run("dvc", "exp", "show", "--csv")
    by_experiment = {run.data.tags.get("dvc_experiment"): run for run in runs_named(project.mlflow(), "wide")}
    for name, lr in (("queued", "0.002"), ("direct", "0.001")):
        run = by_experiment[name]
        assert run.data.params["optimizer.lr"] == lr
        assert project.mlflow().list_artifacts(run.info.run_id, "report")
        row = next(line for line in table.splitlines() if line.startswith(name))
        assert f"{run.data.metrics['test_loss']!r}"[:8] in row


def test_a_bad_setting_stops_the_pipeline_in_its_first_stage(project):
    with edited(project, runs=RUNS | {"other": {"dataset": "iris", "recipe": "dense"}}):
        output = project.run("dvc", "repro", fails=True)
    assert 'params.yaml: runs.other.dataset is "iris", which does not exist. Choose from: digits.' in output
    assert re.findall("Running stage '(.+)'", output) == ["configure"]


@pytest.mark.long
def test_adding_a_photo_reruns_only_its_own_dataset(project, tmp_path, monkeypatch, command):
    photos = tmp_path / "my photos"
    for index in range(20):
        (photos / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        photo(index).save(photos / f"{'ab'[index % 2]}/{index}.png")
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    monkeypatch.chdir(copy.folder)
    mine = {"dataset": "photos", "recipe": "dense", "seeds": [0], "epochs": 1, "min_steps": None}
    write_params(Path(), DATASETS | {"photos": {"source": str(photos)} | ONE_SPLIT}, RUNS | {"mine": mine})

    def run(stage):
        """As `dvc repro` would, but in this process."""
        if stage.startswith(("train", "evaluate")):
            {"train@mine": train, "evaluate@mine": evaluate}[stage]("mine")
        elif stage != "compare":
            command(*stage.split("@"))
        with copy.dvc() as repo:
            repo.commit(stage, force=True)

    stages = ["download@photos", "preprocess@photos", "train@mine", "evaluate@mine", "compare"]
    for stage in ["configure", *stages]:
        run(stage)
    photo(99).save(photos / "a/new.png")
    source = contents(photos)
    for place, stage in enumerate(stages):
        stale = copy.stale()
        assert stage in stale and set(stale) <= set(stages[place:])
        run(stage)
    assert copy.stale() == []
    assert contents(photos) == source
