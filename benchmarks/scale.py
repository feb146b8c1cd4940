"""Time and private memory of every stage, from 50,000 to 500,000 generated 32×32 colour images. Linux only.

It needs about 6 GB in the temporary folder.
"""

import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import numpy as np
from harness import descendants, make_project, run, start
from joblib import Parallel, delayed
from PIL import Image
from tabulate import tabulate

TINY, SMALL, LARGE = 2_000, 50_000, 500_000
STAGES = (("download", "d"), ("preprocess", "d"), ("train", "a"), ("evaluate", "a"), ("compare",))
MAX_SLOWDOWN, MAX_BYTES = 1.2, 1024


def generate(folder: Path, label: int, count: int) -> None:
    """A class is a coarse pattern. Each image adds a pattern of its own."""
    random = np.random.default_rng(label)
    pattern = random.integers(0, 64, (8, 8, 3), np.uint8)
    (folder / str(label)).mkdir(parents=True)
    for index in range(count):
        pixels = (pattern + random.integers(0, 192, (8, 8, 3), np.uint8)).repeat(4, 0).repeat(4, 1)
        Image.fromarray(pixels).save(folder / f"{label}/{index:06}.png", compress_level=0)


def private_bytes(pid: int) -> int:
    """Resident memory that no file backs."""
    with suppress(OSError, IndexError):
        return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
    return 0


def measure(project: Path, *stage: str) -> tuple[float, int]:
    began, peak, output = time.perf_counter(), 0, []
    process = start(project, "steadfit", *stage)
    (reader := Thread(target=lambda: output.extend(process.stdout or ()))).start()
    while process.poll() is None:
        peak = max(peak, sum(private_bytes(member.pid) for member in (process, *descendants(process))))
        time.sleep(0.05)
    reader.join()
    if process.returncode:
        sys.exit("".join(output))
    return time.perf_counter() - began, peak


def pipeline(examples: int, classes: int) -> list[tuple[float, int]]:
    with TemporaryDirectory() as scratch:
        images = Path(scratch, "images")
        Parallel(-1)(delayed(generate)(images, label, examples // classes) for label in range(classes))
        runs = {"a": {"dataset": "d", "recipe": "dense", "seeds": [0], "epochs": 1, "batch_size": 256}}
        project = make_project(Path(scratch, "project"), {"d": {"source": str(images)}}, runs)
        run(project, "steadfit", "configure")
        run(project, "steadfit", "sync")
        figures = [measure(project, *stage) for stage in STAGES]
        largest = max(page.stat().st_size for page in project.glob("reports/**/*.html"))
    seconds = sum(stage[0] for stage in figures)
    print(f"{examples:,} images, {classes:,} classes: {seconds:.0f} s; largest page {largest / 1e6:.1f} MB")
    return figures


def main() -> None:
    pipeline(SMALL, 1000)
    rows = []
    for stage, tiny, small, large in zip(STAGES, *(pipeline(size, 10) for size in (TINY, SMALL, LARGE)), strict=True):
        slowdown, added = (large[0] / LARGE) / (small[0] / SMALL), (large[1] - small[1]) / (LARGE - SMALL)
        past_start_up = ((large[0] - tiny[0]) / LARGE) / max((small[0] - tiny[0]) / SMALL, 1e-9)
        rows.append(
            (stage[0], small[0], large[0], slowdown, small[1] / 1e6, large[1] / 1e6, added, tiny[0], past_start_up)
        )
    header = (
        "stage",
        "small, s",
        "large, s",
        "time per example",
        "small, MB",
        "large, MB",
        "bytes per added example",
        "start-up, s",
        "time per example, less start-up",
    )
    print(tabulate(rows, header, "github", ".3g"))
    sys.exit(any(row[3] > MAX_SLOWDOWN or row[6] > MAX_BYTES for row in rows))


if __name__ == "__main__":
    main()
