"""Stops, outages and longer budgets never cost a model, and never change it."""

import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from projects import (
    DIGITS,
    IRIS,
    Project,
    contents,
    free_port,
    kill_tree,
    long,
    mlflow_client,
    prepare,
    runs_named,
    serving,
    training_alone,
    wait_for,
)

from steadfit import paths
from steadfit.errors import UserError
from steadfit.models import fit_store
from steadfit.models.trained.loader import read_manifest
from steadfit.networks import checkpoint
from steadfit.report.progress import Progress
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.tracking import live
from steadfit.tracking.sync import log_results, sync

# Augmentation, dropout, batch norm and a schedule: all that a checkpoint must carry.
RUN = {"dataset": "d", "recipe": "cnn", "seeds": [0, 1], "epochs": 2, "augment": {"shift": 1}, "accelerator": "cpu"}
RUN |= {"model": {"channels": [4, 8], "hidden": [16]}}
CONSTANT = {"dataset": "d", "recipe": "iris-8", "seeds": [0], "keep_epoch": "best", "accelerator": "cpu"}


@pytest.fixture(autouse=True)
def _resuming(monkeypatch):
    monkeypatch.delenv(fit_store.RETRAIN, raising=False)


def recorded(entry, dataset=DIGITS):
    prepare({"d": dataset}, {"a": entry})
    train("a")
    return contents(paths.MODELS / "a")


def trained(entry, dataset=DIGITS):
    """As `recorded`, without MLflow."""
    with training_alone():
        return recorded(entry, dataset)


def forget_fits():
    shutil.rmtree(paths.FITS)
    shutil.rmtree(paths.CHECKPOINTS)


def stop_at(monkeypatch, seed, step, fold=0):
    """As Ctrl-C would, just after a checkpoint."""
    show = Progress.show

    def show_or_stop(self, key, reached, *rest):
        if key == (seed, fold) and reached > step:
            raise SystemExit(130)
        show(self, key, reached, *rest)

    monkeypatch.setattr(Progress, "show", show_or_stop)
    monkeypatch.setattr(checkpoint.Checkpoint, "save_if_due", checkpoint.Checkpoint.save)


def assert_one_whole_record(client, steps):
    (parent,) = runs_named(client, "a")
    runs = client.search_runs([parent.info.experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * len(runs)
    for run in runs:
        assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "val_loss")) == steps
    return parent


@pytest.mark.parametrize(
    ("changes", "step", "validations"),
    [
        ({"batch_size": 16, "optimizer": "muon", "epochs": 1}, 64, [73]),
        long({}, 19, [19, 38]),
        long({"optimizer": "muon_sgd"}, 19, [19, 38]),
    ],
    ids=["mid-epoch", "epochs", "muon_sgd"],
)
def test_a_stopped_training_ends_as_if_it_had_not_been(tracked, monkeypatch, capsys, changes, step, validations):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, seed=1, step=step)
        recorded(RUN | changes)
    client = mlflow_client(tracked)
    (stopped,) = runs_named(client, "a")
    assert stopped.info.status == "KILLED"
    client.update_run(stopped.info.run_id, "RUNNING")  # as after `kill -9` on another node of a cluster
    client.set_tag(stopped.info.run_id, "steadfit.host", "another node")
    client.update_run(runs_named(client, "a seed 1")[0].info.run_id, name="renamed in the UI")
    resumed = recorded(RUN | changes)
    output = capsys.readouterr().out
    assert "Fits from the store: 1 of 2." in output
    assert f"Seed 1 goes on from step {step}" in output
    assert_one_whole_record(mlflow_client(tracked), validations)
    assert not list(paths.CHECKPOINTS.glob("a/seed-*"))

    forget_fits()
    assert trained(RUN | changes) == resumed


def test_a_training_that_stops_in_a_later_fold_ends_as_if_it_had_not(tracked, monkeypatch, capsys):
    entry, dataset = CONSTANT | {"epochs": 5}, IRIS | {"split": {"folds": 3}}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, seed=0, step=6, fold=1)
        recorded(entry, dataset)
    resumed = recorded(entry, dataset)
    output = capsys.readouterr().out
    assert "Fits from the store: 1 of 3." in output and "Seed 0, fold 1 goes on from step 6" in output
    assert_one_whole_record(mlflow_client(tracked), [3, 6, 9, 12, 15])
    forget_fits()
    assert trained(entry, dataset) == resumed


@pytest.mark.parametrize("keep", ["best", long("last")])
def test_a_stop_keeps_the_patience_and_the_best_weights_of_every_fold(workspace, monkeypatch, capsys, keep):
    entry = CONSTANT | {"epochs": 60, "keep_epoch": keep, "optimizer": {"lr": 0.03}, "early_stopping": {"patience": 3}}
    dataset = IRIS | {"split": {"folds": 3}}
    whole = trained(entry, dataset)
    forget_fits()
    fits = read_manifest(paths.MODELS / "a").fits
    assert len({fit.history[-1].step for fit in fits}) > 1 and fits[0].stopped_by == fits[2].stopped_by == "patience"
    step = fits[2].history[-2].step  # two validations past its best
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, seed=0, step=step, fold=2)
        trained(entry, dataset)
    assert trained(entry, dataset) == whole
    output = capsys.readouterr().out
    assert "Fits from the store: 2 of 3." in output and f"Seed 0, fold 2 goes on from step {step} " in output


@pytest.mark.parametrize("change", ["setting", long("data"), "code"])
def test_a_stale_point_is_never_resumed(workspace, monkeypatch, capsys, change):
    entry, dataset = CONSTANT | {"epochs": 6}, IRIS
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, seed=0, step=8)
        trained(entry, dataset)
    if change == "setting":
        entry |= {"optimizer": {"lr": 0.002}}
    elif change == "data":
        dataset = IRIS | {"split": {"test": 0.2, "seed": 1}}
        shutil.rmtree(paths.PROCESSED)
    else:
        monkeypatch.setattr(fit_store, "SOURCE_HASH", "edited")
    trained(entry, dataset)
    assert "Seed 0 starts over" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({"epochs": 4}, {"epochs": 8}, "goes on from step 16 of 32"),
        long({"epochs": 20}, {"epochs": 10}, "starts over"),
        ({"steps": 10}, {"steps": 20}, "starts over"),  # it validated at step 10, which the longer one would not
        long({"epochs": 5}, {"epochs": 9, "schedule": "cosine"}, "starts over"),
    ],
)
def test_training_longer_gives_the_model_of_a_fresh_run(workspace, capsys, first, second, said):
    trained(CONSTANT | first, IRIS)
    longer = trained(CONSTANT | second, IRIS)
    assert f"Seed 0 {said}" in capsys.readouterr().out
    forget_fits()
    assert trained(CONSTANT | second, IRIS) == longer


def test_a_finished_run_keeps_its_checkpoints_only_if_it_can_train_longer(workspace):
    trained(CONSTANT | {"epochs": 1, "seeds": [0, 1]}, IRIS)
    (paths.CHECKPOINTS / "a/seed-mine.pt").touch()
    trained(CONSTANT | {"epochs": 2, "seeds": [1]}, IRIS)
    assert sorted(path.stem for path in paths.CHECKPOINTS.glob("a/*.pt")) == ["seed-1-fold-0", "seed-mine"]
    trained(CONSTANT | {"epochs": 1, "schedule": "cosine"}, IRIS)
    assert [path.stem for path in paths.CHECKPOINTS.glob("a/*.pt")] == ["seed-mine"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_point_whole(workspace, capsys, monkeypatch):
    trained(CONSTANT | {"epochs": 2}, IRIS)
    real = Path.open
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"space|full"):
        patch.setattr(
            Path, "open", lambda path, *a, **k: real(Path("/dev/full") if path.match(".seed-*") else path, *a, **k)
        )
        trained(CONSTANT | {"epochs": 4}, IRIS)
    trained(CONSTANT | {"epochs": 4}, IRIS)
    assert capsys.readouterr().out.count("Seed 0 goes on from step 8") == 2


@pytest.mark.long
def test_signals_fail_the_stage_and_plain_dvc_repro_finishes_it(tmp_path, empty_store, monkeypatch):
    entry = RUN | {"epochs": 100, "seeds": [0]}
    project = Project.create(tmp_path, {"d": DIGITS}, {"a": entry})
    shutil.copy(empty_store, tmp_path)
    # Frequent points, so that even a fast machine is stopped in time.
    source = tmp_path / "src/steadfit/networks/checkpoint.py"
    source.write_text(source.read_text().replace("MIN_SECONDS = 2.0", "MIN_SECONDS = 0.3"))
    point = tmp_path / paths.CHECKPOINTS / "a/seed-0-fold-0.pt"
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        before = point.exists() and point.stat().st_mtime_ns
        with project.start("dvc", "repro", "train@a") as dvc:
            wait_for(lambda: dvc.poll() is not None or (point.exists() and point.stat().st_mtime_ns != before))  # noqa: B023
            process = next(
                child for child in psutil.Process(dvc.pid).children(True) if child.cmdline()[1:3] == ["src", "train"]
            )
            os.killpg(dvc.pid, number) if number == signal.SIGINT else process.send_signal(number)
            output = dvc.communicate()[0]
        assert dvc.returncode, output
        assert "Traceback" not in output
        assert "train@a" not in (tmp_path / "dvc.lock").read_text()
    assert project.repro("train@a")[0] == ["train@a"]
    assert "Seed 0 goes on from step" in project.output
    assert_one_whole_record(project.mlflow(), list(range(19, 19 * 101, 19)))

    resumed = contents(tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    forget_fits()
    train("a")
    assert contents(tmp_path / "models") == resumed


@pytest.mark.parametrize("scheme", ["http://", "", "postgresql+missing://"])
def test_an_unreachable_server_is_an_error_before_training(workspace, monkeypatch, scheme):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}me:{'secret' * 60}@127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match="Nothing was trained") as error:
        recorded(CONSTANT, IRIS)
    assert "secret" not in str(error.value)
    assert not paths.CHECKPOINTS.exists()


@pytest.mark.long
def test_a_server_that_goes_away_costs_no_model_and_sync_completes_its_record(
    workspace, empty_store, monkeypatch, capsys
):
    from mlflow import MlflowClient

    (workspace / "server").mkdir()
    shutil.copy(empty_store, workspace / "server")
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]

    def start():
        return Project(workspace / "server").start(*command, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
    monkeypatch.setattr(live, "FLUSH_SECONDS", 0)
    with serving(server := start(), f"http://127.0.0.1:{port}/health"):
        show = Progress.show
        monkeypatch.setattr(
            Progress, "show", lambda self, *event: (event[1] == 12 and kill_tree(server), show(self, *event))
        )
        assert "model.json" in recorded(CONSTANT | {"epochs": 5}, IRIS)
    evaluate("a")
    log_results()
    output = "".join(capsys.readouterr())
    assert "`steadfit sync` completes the record" in output

    with serving(start(), f"http://127.0.0.1:{port}/health"):
        sync()
        sync()
        client = MlflowClient(f"http://127.0.0.1:{port}")
        parent = assert_one_whole_record(client, [4, 8, 12, 16, 20])
        assert len(client.get_metric_history(parent.info.run_id, "test_accuracy")) == 1
        assert client.list_artifacts(parent.info.run_id, "report")
    assert "secret" not in output + "".join(capsys.readouterr())
    assert not [name for name, data in contents(workspace).items() if b"me:secret" in data]


@pytest.mark.long
def test_two_trainings_create_and_write_the_store_at_once(workspace):
    prepare({"d": IRIS}, {"a": CONSTANT, "b": CONSTANT | {"seeds": [1]}})
    project = Project(workspace)
    for process in [project.start("steadfit", "train", run) for run in "ab"]:
        output = process.communicate()[0]
        assert (process.returncode, "warning" in output) == (0, False), output
    assert [run.info.status for name in "ab" for run in runs_named(project.mlflow(), name)] == ["FINISHED"] * 2


def test_a_moved_project_trains_and_keeps_its_artifacts(tracked, tmp_path_factory, monkeypatch):
    recorded(CONSTANT | {"epochs": 1}, IRIS)
    client = mlflow_client(tracked)
    (first,) = runs_named(client, "a")
    client.create_registered_model("m")
    client.create_model_version("m", f"runs:/{first.info.run_id}/model", first.info.run_id)
    moved = tracked.rename(tmp_path_factory.mktemp("elsewhere") / "new place")
    monkeypatch.chdir(moved)
    recorded(CONSTANT | {"epochs": 2}, IRIS)
    client = mlflow_client(moved)
    assert [bool(client.list_artifacts(run.info.run_id, "model")) for run in runs_named(client, "a")] == [True, True]
    assert not tracked.exists()
    assert client.get_model_version_download_uri("m", "1").startswith(("runs:", moved.as_uri()))


def test_an_old_report_is_not_attached_to_a_new_model(tracked):
    recorded(CONSTANT | {"epochs": 1}, IRIS)
    evaluate("a")
    recorded(CONSTANT | {"epochs": 2}, IRIS)
    sync()
    assert ["test_accuracy" in run.data.metrics for run in runs_named(mlflow_client(tracked), "a")] == [False, False]
