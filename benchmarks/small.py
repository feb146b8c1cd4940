"""Students of `recipe: small` beside their teachers, and exports. It prints "Small models" of docs/performance.md.

    STEADFIT_TEST_DATA=/path/to/data python benchmarks/small.py suite | numbers
    python benchmarks/small.py photos CLOTHING

The tables are those of tables.py. CLOTHING holds train/, validation/ and test/.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run
from tables import TASKS, scores

LABELS = 30  # photos of each class that keep their label


def prepared(folder: Path, dataset: dict[str, str], teacher: str) -> Path:
    runs = {
        "teacher": {"dataset": "d", "recipe": teacher, "seeds": [0]},
        "student": {"dataset": "d", "recipe": "small", "seeds": [0], "teacher": "teacher"},
    }
    project = make_project(folder, {"d": dataset}, runs)
    for stage in (["configure"], ["download", "d"], ["preprocess", "d"]):
        run(project, "steadfit", *stage)
    return project


def trained(project: Path, name: str) -> dict[str, float]:
    """The student finds its teacher in the store of fits."""
    seconds = run(project, "steadfit", "train", name, STEADFIT_RETRAIN="0").seconds
    export = run(project, "steadfit", "export", name, "--out", name)
    return {
        "training, s": seconds,
        "graph, MB": (project / name / "model.onnx").stat().st_size / 1e6,
        "export, s": export.seconds,
        "export's peak, MB": export.peak_bytes / 1e6,
    }


def tables(folder: str, scratch: Path) -> None:
    found = {}
    for fit in sorted(Path(os.environ["STEADFIT_TEST_DATA"], folder).resolve().glob("*-fit.csv")):
        name = fit.name.removesuffix("-fit.csv")
        new = fit.with_name(f"{name}-new.csv")
        project = prepared(scratch / name, {"source": str(fit), "target": "target", "task": TASKS[folder]}, "blend")
        for who in ("teacher", "student"):
            cost = trained(project, who)
            run(project, "steadfit", "predict", who, new, "--out", f"{who}.csv")
            found[name, who] = scores(project / f"{who}.csv", new) | cost
    table = pd.DataFrame(found).T.unstack()
    print(table.to_markdown(floatfmt=".4g"))
    errors = table.iloc[:, :2].droplevel(0, axis=1)
    print(f"Student against teacher, as a geometric mean: {np.exp(np.log(errors.student / errors.teacher).mean()):.3f}")


def photos(clothing: Path, scratch: Path) -> None:
    source, random = scratch / "photos", np.random.default_rng(0)
    for split in ("validation", "test"):
        shutil.copytree(clothing / split, source / split)
    for folder in sorted(clothing.glob("train/*")):
        for place, file in enumerate(random.permutation(sorted(folder.iterdir()))):
            into = source / "train" / folder.name if place < LABELS else source / "unlabelled"
            into.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, into)
    project = prepared(scratch / "project", {"source": str(source)}, "probe")
    for who in ("teacher", "student"):
        cost = trained(project, who)
        run(project, "steadfit", "evaluate", who)
        metrics = json.loads((project / "reports/runs" / who / "metrics.json").read_bytes())
        print(who, cost, {split: f"{metrics[split]['accuracy']:.1%}" for split in ("val", "test")})
        print(*(line for _, line in run(project, "steadfit", "export", who, "--int8", "--out", f"{who}-int8").lines))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with TemporaryDirectory() as temporary:
        if sys.argv[1] == "photos":
            photos(Path(sys.argv[2]).resolve(), Path(temporary))
        else:
            tables(sys.argv[1], Path(temporary))
