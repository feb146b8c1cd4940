"""Several labels: the scores on public sets and on collages of photos, and the cost of many labels.

STEADFIT_TEST_DATA=/path/to/data python benchmarks/labels.py yeast feelings    # tags/<set>-fit.csv and <set>-new.csv
python benchmarks/labels.py CLOTHING    # a folder with train/, validation/ and test/, each with class folders
python benchmarks/labels.py table text    # made-up data with 1,000 labels and 20,000 rows
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run
from PIL import Image
from tabulate import tabulate

TARGETS = {"yeast": [f"Class{number}" for number in range(1, 15)], "feelings": "target"}
RUNS = {recipe: {"dataset": "d", "recipe": recipe} for recipe in ("logistic", "blend")}
SHOWN = ("micro_f1", "macro_f1", "average_precision")
ROWS, LABELS, TOPICS, WORDS = 20_000, 1000, 30, 5000
SIDE = 224


def on_set(name: str) -> list[dict[str, object]]:
    data = Path(os.environ["STEADFIT_TEST_DATA"], "tags").resolve()
    datasets = {"d": {"source": str(data / f"{name}-fit.csv"), "target": TARGETS[name], "task": "multilabel"}}
    with TemporaryDirectory() as scratch:
        seconds, found = run(project := make_project(Path(scratch), datasets, RUNS), "dvc", "repro").seconds, []
        for recipe in RUNS:
            run(project, "steadfit", "score", recipe, data / f"{name}-new.csv", "--out", recipe)
            scores = json.loads((project / recipe / "metrics.json").read_text())
            found.append({"": f"{name}, {recipe}", **{key: scores[key] for key in SHOWN}, "both, s": round(seconds)})
    return found


def write_collages(clothing: Path, folder: Path) -> None:
    """One to three photos of one split in the quarters of a square. There are as many collages as photos."""
    random, rows = np.random.default_rng(0), []
    for split in sorted(path for path in clothing.iterdir() if path.is_dir()):
        (folder / split.name).mkdir(parents=True)
        for number in range(len(photos := sorted(split.glob("*/*")))):
            collage, name = Image.new("RGB", (SIDE, SIDE), "grey"), f"{split.name}/{number}.jpg"
            chosen = [photos[index] for index in random.choice(len(photos), random.integers(1, 4), replace=False)]
            for photo, quarter in zip(chosen, random.permutation(4), strict=False):
                corner = tuple(SIDE // 2 * int(half) for half in divmod(quarter, 2))
                collage.paste(Image.open(photo).resize((SIDE // 2, SIDE // 2)), corner)
            collage.save(folder / name, quality=90)
            rows += [(name, label) for label in sorted({photo.parent.name for photo in chosen})]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(folder / "labels.csv", index=False)


def on_collages(clothing: Path) -> list[dict[str, object]]:
    datasets = {"d": {"source": "collages", "labels": "labels.csv", "target": "label", "task": "multilabel"}}
    with TemporaryDirectory() as scratch:
        project = make_project(Path(scratch), datasets, {"r": {"dataset": "d", "recipe": "probe"}})
        write_collages(clothing, project / "collages")
        seconds = run(project, "dvc", "repro").seconds
        scores = json.loads((project / "reports/runs/r/metrics.json").read_text())["test"]
    return [{"": "collages, probe", **{key: scores[key] for key in SHOWN}, "s": round(seconds)}]


def made_up(kind: str) -> pd.DataFrame:
    """A few labels are common and most are rare. A row has about three."""
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, TOPICS))
    evidence = x @ random.normal(size=(TOPICS, LABELS)) / TOPICS**0.5 + random.normal(0, 0.3, (ROWS, LABELS))
    counts = (3 * ROWS / np.log(LABELS / 5) / (np.arange(LABELS) + 5)).astype(int)
    y = evidence >= np.sort(evidence, axis=0)[ROWS - counts, np.arange(LABELS)]
    tags = [";".join(f"tag{label}" for label in np.flatnonzero(row)) for row in y]
    if kind == "table":
        return pd.DataFrame(x.round(3)).add_prefix("x").assign(tags=tags)
    words = np.array(["".join(letters) for letters in random.choice([*"abcdefghiklmnoprstuy"], (WORDS, 6))])
    telling = random.integers(WORDS, size=(LABELS, 3))  # each label has words of its own, and half of them are said
    said = ([*telling[row].ravel()[random.random(3 * row.sum()) < 0.5], *random.integers(WORDS, size=8)] for row in y)
    return pd.DataFrame({"text": [" ".join(words[random.permutation(indices)]) for indices in said], "tags": tags})


def on_many(kind: str) -> list[dict[str, object]]:
    datasets, found = {"d": {"source": "rows.csv", "target": "tags", "task": "multilabel"}}, []
    with TemporaryDirectory() as scratch:
        project = make_project(Path(scratch), datasets, RUNS)
        made_up(kind).to_csv(project / "rows.csv", index=False)
        for command in ("configure", "sync", "download d"):
            run(project, "steadfit", *command.split())
        for stage in (
            "preprocess d",
            *(f"{verb} {name}" for name in RUNS for verb in ("train", "evaluate")),
            "compare",
        ):
            cost = run(project, "steadfit", *stage.split())
            found.append({"": f"{kind}: {stage}", "s": round(cost.seconds), "GB": cost.peak_bytes / 1e9})
            if stage.startswith("evaluate"):
                report = project / "reports/runs" / stage.split()[1]
                found[-1]["page, MB"] = (report / "index.html").stat().st_size / 1e6
                found[-1]["micro_f1"] = json.loads((report / "metrics.json").read_text())["test"]["micro_f1"]
    return found


if __name__ == "__main__":
    for chosen in sys.argv[1:] or TARGETS:
        rows = (
            on_set(chosen)
            if chosen in TARGETS
            else on_many(chosen)
            if chosen in ("table", "text")
            else on_collages(Path(chosen))
        )
        print(tabulate(rows, "keys", "github", floatfmt=".3f"), "\n", flush=True)
