"""Times listing and preprocessing CIFAR-10's 60,000 files against a bare one-thread loop that decodes and hashes them.

    STEADFIT_TEST_DATA=/path/to/data python benchmarks/preprocess.py

It fails if steadfit takes more than 1.5 times as long. Run it on a quiet machine with at least two cores.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import make_project, run
from PIL import Image

from steadfit.machine import cores

LIMIT = 1.5


def bare_loop(images: Path) -> float:
    paths = sorted(map(str, images.rglob("*.png")))
    start = time.perf_counter()
    for path in paths:
        with Image.open(path) as image:
            hashlib.sha256(image.tobytes()).digest()
    return time.perf_counter() - start


def measure(images: Path, project: Path, repeats: int) -> dict[str, list[float]]:
    datasets = {"cifar": {"source": str(images), "split": {"val": 5000}}}
    run(make_project(project, datasets, {"a": {"dataset": "cifar", "recipe": "dense"}}), "steadfit", "configure")
    seconds: dict[str, list[float]] = {"bare loop": [], "download": [], "preprocess": []}
    for _ in range(repeats):
        shutil.rmtree(project / "data", ignore_errors=True)
        seconds["bare loop"].append(bare_loop(images))
        for stage in ("download", "preprocess"):
            seconds[stage].append(run(project, "steadfit", stage, "cifar").seconds)
    seconds["both stages"] = [*map(sum, zip(seconds["download"], seconds["preprocess"], strict=True))]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--images", type=Path, help="CIFAR-10 as a folder of PNG files, if it is unpacked already")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        images = (arguments.images or Path(temporary, "images")).resolve()
        if not arguments.images:
            data = os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA, or give --images.")
            subprocess.run([sys.executable, Path(data, "unpack"), "cifar10", images], check=True)
        seconds = measure(images, Path(temporary, "project"), arguments.repeats)

    print(f"Medians of {arguments.repeats} interleaved repeats, on {cores()} cores")
    for name, times in seconds.items():
        print(f"{name:12} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")
    ratio = statistics.median(seconds["both stages"]) / statistics.median(seconds["bare loop"])
    print(f"ratio        {ratio:6.2f}    (limit {LIMIT})")
    sys.exit(ratio > LIMIT)


if __name__ == "__main__":
    main()
