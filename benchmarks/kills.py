"""Stops `dvc repro` at seeded random moments, and checks that it ends as if it had never been stopped."""

import argparse
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from harness import descendants, make_project, run, start

DATASETS = {"digits": {"source": "conf/source/digits.yaml", "split": {"folds": 2}}}
# Augmentation, dropout, batch norm and a schedule are all on.
RUNS = {"a": {"dataset": "digits", "recipe": "cnn", "epochs": 240, "augment": {"shift": 1}, "accelerator": "cpu"}}
KILLS = {"configure": 2, "download": 2, "preprocess": 3, "train": 15, "evaluate": 4, "compare": 4}
COMPARED = ("data/processed", "models", "reports/runs", "reports/comparison.json", "reports/summary.md")


def stage_seconds(lines: list[tuple[float, str]]) -> dict[str, tuple[float, float]]:
    """For each stage: how long its command ran, and how long it took to start training."""
    seconds = {}
    for index, (began, line) in enumerate(lines):
        if line.startswith("> python src "):
            ended = next(moment for moment, later in lines[index:] if "lock file" in later)
            ready = next((moment for moment, later in lines[index:] if later.startswith("Training ")), began)
            seconds[line.split()[3]] = (ended - began, ready - began)
    return seconds


def stage_process(dvc: subprocess.Popen[str], stage: str) -> psutil.Process | None:
    while dvc.poll() is None:
        for child in descendants(dvc):
            with suppress(psutil.Error):
                if child.cmdline()[1:3] == ["src", stage]:
                    return child
        time.sleep(0.005)
    return None


def kill(project: Path, stage: str, delay: float, number: signal.Signals, whole_group: bool) -> bool:
    """Whether the stage's command was still running when the moment came, and DVC saw it fail."""
    with start(project, "dvc", "repro") as dvc:
        process = stage_process(dvc, stage)
        time.sleep(delay)
        hit = process is not None and process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            process.send_signal(number) if process and hit and not whole_group else os.killpg(dvc.pid, number)
        dvc.communicate()
    return hit and dvc.returncode != 0


def files(project: Path) -> dict[Path, bytes]:
    paths = [path for name in COMPARED for path in (project / name, *(project / name).rglob("*")) if path.is_file()]
    return {path.relative_to(project): path.read_bytes() for path in paths}


def record(project: Path) -> dict[str, list[tuple]]:
    """MLflow's runs, and how many points each curve has."""
    with sqlite3.connect(project / "mlflow.db") as store:
        points = "SELECT name, key, count(*) FROM metrics JOIN runs USING (run_uuid) GROUP BY name, key ORDER BY 1, 2"
        return {"runs": sorted(store.execute("SELECT name, status FROM runs")), "points": list(store.execute(points))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, children would inherit "ignore"
    os.environ["STEADFIT_RETRAIN"] = "0"  # a stopped training must resume
    chance = random.Random(parser.parse_args().seed)
    with TemporaryDirectory() as scratch:
        calm, stormy = (make_project(Path(scratch, name), DATASETS, RUNS) for name in ("calm", "stormy"))
        seconds = stage_seconds(run(calm, "dvc", "repro").lines)
        done: Counter[str] = Counter()
        for stage, count in KILLS.items():
            whole, start_up = seconds[stage]
            for _ in range(count):
                # Most of training's kills fall among its steps, each soon enough to leave steps for the next.
                in_steps = stage == "train" and chance.random() < 0.8
                latest = start_up if stage == "train" else 0.7 * whole
                delay = start_up + chance.uniform(0, (whole - start_up) / 12) if in_steps else chance.uniform(0, latest)
                number = chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
                hit = kill(stormy, stage, delay, number, whole_group=number == signal.SIGINT or chance.random() < 0.5)
                done[f"{stage} {number.name}"] += hit
                print(f"{stage:10} {number.name:8} after {delay:5.2f} s{'' if hit else ': too late'}", flush=True)
        run(stormy, "dvc", "repro")
        checks = {
            f"all {sum(KILLS.values())} kills hit a running stage": done.total() == sum(KILLS.values()),
            f"the {len(files(calm))} files are byte-identical": files(stormy) == files(calm),
            "MLflow has the same runs, all finished": record(stormy)["runs"] == record(calm)["runs"],
            "no point is doubled or lost": record(stormy)["points"] == record(calm)["points"],
        }
    print(json.dumps(checks, indent=1))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
