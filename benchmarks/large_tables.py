"""The time and memory of each stage for one seed of `blend`, on made-up tables with a category of up to 50,000 values.

python benchmarks/large_tables.py [--numbers] [ROWS...]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run
from tabulate import tabulate

NUMBERS, PRODUCTS = 20, 50_000


def made_up(rows: int, numbers: bool) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, region = random.normal(size=(rows, NUMBERS)), random.integers(10, size=rows)
    # Half of the rows hold one of a few common products. Among the others, every product occurs if there is room.
    product = random.permutation(np.r_[random.integers(50, size=rows // 2), np.arange(rows - rows // 2) % PRODUCTS])
    log_odds = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + region % 2 + (product < 25) - 1
    table = pd.DataFrame(x.round(4)).add_prefix("x")
    table["region"], table["product"] = [f"region {n}" for n in region], [f"product {n}" for n in product]
    noise = random.logistic(size=rows)
    return table.assign(y=np.exp(5 + log_odds / 3 + noise / 8).round(2) if numbers else noise < log_odds)


def measure(rows: int, numbers: bool) -> list[object]:
    with TemporaryDirectory() as scratch:
        datasets = {"d": {"source": "table.csv", "target": "y"}}
        project = make_project(Path(scratch), datasets, {"r": {"dataset": "d", "recipe": "blend", "seeds": [0]}})
        (table := made_up(rows, numbers)).to_csv(project / "table.csv", index=False)
        for command in (["configure"], ["sync"], ["download", "d"]):
            run(project, "steadfit", *command)
        stages = [run(project, "steadfit", *stage.split()) for stage in ("preprocess d", "train r", "evaluate r")]
        loss = json.loads((project / "reports/runs/r/metrics.json").read_text())["test"][
            "r2" if numbers else "log_loss"
        ]
        size = (project / "models/r/weights.safetensors").stat().st_size / 1e6
    costs = [f"{stage.seconds:.0f} s, {stage.peak_bytes / 1e9:.1f} GB" for stage in stages]
    return [f"{rows:,}", f"{table['product'].nunique():,}", *costs, f"{size:.0f} MB", f"{loss:.3f}"]


if __name__ == "__main__":
    sizes, numbers = [int(word) for word in sys.argv[1:] if word.isdigit()], "--numbers" in sys.argv
    header = ["Rows", "Products", "preprocess", "train", "evaluate", "Model", "Test R²" if numbers else "Test log loss"]
    print(tabulate([measure(rows, numbers) for rows in sizes or (20_000, 200_000)], header, "github"))
