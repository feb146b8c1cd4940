"""Several processes give the model that one would."""

import os
import sys
from pathlib import Path

import pytest
import torch
from projects import DIGITS, Project, free_port, mlflow_client, prepare, runs_named
from safetensors.torch import load_file

from steadfit import paths
from steadfit.errors import UserError
from steadfit.models import fit_store
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.weights import WEIGHTS
from steadfit.networks.process_group import ProcessGroup
from steadfit.stages.train.launch import launch
from steadfit.stages.train.stage import train

# 1,168 examples in batches of 53 leave a last one of 2, and no batch halves evenly.
RUN = {"dataset": "d", "recipe": "cnn", "seeds": [0, 1], "epochs": 2, "batch_size": 53, "accelerator": "cpu"}
# A smooth network: at the kinks of ReLU and max pooling, a rounding error can switch a whole gradient.
RUN |= {"model": {"channels": [4], "hidden": [], "batch_norm": False, "activation": "tanh", "pool_type": "average"}}
RUN |= {"augment": {"shift": 1}}
RUN |= {"class_weights": "balanced", "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.9}}
SPARE = {"recipe": "dense", "model": {"_target_": "spare_layers.SpareLayers"}, "scaling": "standard"}
SPARE |= {"optimizer": RUN["optimizer"] | {"weight_decay": 0.01}}  # which must pass over a weight with no gradient
TRICKS = {"ema": 0.9, "clip_gradients": 0.5, "accumulate": 3, "augment": {"cutout": 2}}
TRICKS |= {"schedule": {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 1}}
WATCHED = {"callbacks": [{"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "val_loss"}]}


def start_devices(project):
    return [project.start("steadfit", "train", "shared")]


def start_nodes(project):
    meeting = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}
    return [project.start("steadfit", "train", "shared", PET_NODE_RANK=rank, **meeting) for rank in "01"]


def start_as_srun_would(project):
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_LOCALID": "0"}
    job |= {"SLURM_NODELIST": "127.0.0.1", "SLURM_NTASKS_PER_NODE": "1", "MASTER_PORT": str(free_port())}
    return [project.start("steadfit", "train", "shared", SLURM_PROCID=rank, SLURM_NODEID=rank, **job) for rank in "01"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("run", "processes", "start"),
    [
        (RUN, {"devices": 2}, start_devices),
        (RUN | TRICKS, {"devices": 2} | WATCHED, start_devices),
        (RUN, {"nodes": 2}, start_nodes),
        (RUN | SPARE, {"nodes": 2}, start_as_srun_would),
    ],
)
def test_two_processes_match_one(tracked, monkeypatch, run, processes, start):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    prepare({"d": DIGITS}, {"alone": run, "shared": run | processes})
    started = start(Project(tracked))
    train("alone")
    for process in started:
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        assert start is not start_devices or "find_unused_parameters" not in output

    alone, together = (paths.MODELS / name for name in ("alone", "shared"))
    arrays = [load_file(folder / WEIGHTS) for folder in (together, alone)]
    torch.testing.assert_close(*(each.pop("familiar/centres") for each in arrays), atol=1e-3, rtol=0)  # float16
    torch.testing.assert_close(*arrays, atol=1e-5, rtol=1e-4)
    for one, two in zip(*(read_manifest(folder).fits[0].history for folder in (alone, together)), strict=True):
        assert (two.step, two.val_accuracy, two.val_loss) == (
            one.step,
            one.val_accuracy,
            pytest.approx(one.val_loss, rel=1e-4),
        )
        assert (two.train_loss, two.train_accuracy) == pytest.approx((one.train_loss, one.train_accuracy), abs=0.01)
    assert [record.info.status for record in runs_named(mlflow_client(tracked), "shared")] == ["FINISHED"]


@pytest.mark.long
def test_the_processes_agree_on_which_fits_are_stored(tracked, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.delenv(fit_store.RETRAIN, raising=False)
    for seeds in ([0], [0, 1]):
        prepare({"d": DIGITS}, {"shared": RUN | {"devices": 2, "epochs": 1, "seeds": seeds}})
        output = Project(tracked).run("steadfit", "train", "shared")
    assert output.count("Fits from the store: 1 of 2.") == 1
    assert read_manifest(paths.MODELS / "shared").seeds == [0, 1]


@pytest.mark.long
def test_the_processes_agree_on_a_budget_for_max_time_and_learn_with_mixup(tracked, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run = RUN | {"devices": 2, "epochs": 10**5, "seeds": [0], "max_time": "40s", "augment": {"mixup": 0.2}, "ema": 0.9}
    prepare({"d": DIGITS}, {"shared": run})
    Project(tracked).run("steadfit", "train", "shared")
    manifest = read_manifest(paths.MODELS / "shared")
    assert manifest.fits[0].history[-1].step == manifest.budget["steps"] and manifest.kept(0).val_accuracy > 0.8


@pytest.mark.slow
def test_a_process_that_fails_gets_no_traceback_from_torchrun(monkeypatch, capfd):
    monkeypatch.setattr(sys, "orig_argv", ["python", "-c", "raise SystemExit('error: its own words')"])
    with pytest.raises(UserError, match="Its message is above"):
        launch(ProcessGroup(devices=2))
    printed = capfd.readouterr().err
    assert "its own words" in printed and "Traceback" not in printed


def test_nodes_that_cannot_meet_are_refused(workspace):
    prepare({"d": DIGITS}, {"shared": RUN | {"nodes": 2}})
    with pytest.raises(UserError, match="set PET_MASTER_ADDR and PET_NODE_RANK"):
        train("shared")
