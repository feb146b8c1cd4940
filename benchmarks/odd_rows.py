"""On public tables: how many wrong labels `suspects.csv` finds, and which rows are flagged `unfamiliar`.

STEADFIT_TEST_DATA names the folder with suite/ and tables/.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run, write_params
from tabulate import tabulate

from steadfit.data.store import Store
from steadfit.inputs.table.usual import unfamiliar_rows
from steadfit.schema.inputs import TableInput
from steadfit.tasks.registry import stored_targets


def prepared(project: Path, source: Path, target: str) -> Store:
    dataset = {"source": str(source), "target": target, "split": {"folds": 5}}
    write_params(project, {"d": dataset}, {"a": {"dataset": "d", "recipe": "boosting", "seeds": [0]}})
    for stage in (["configure"], ["download", "d"], ["preprocess", "d"]):
        run(project, "steadfit", *stage)
    return Store(project / "data/processed/d")


def wrong_labels(project: Path, source: Path) -> dict[str, float]:
    random, table = np.random.default_rng(0), pd.read_csv(source, dtype=str, keep_default_na=False)
    classes, rows = sorted(set(table["target"])), random.choice(len(table), round(0.05 * len(table)), replace=False)
    for row in rows:
        table.loc[row, "target"] = random.choice([name for name in classes if name != table["target"][row]])
    table.to_csv(changed := project / "changed.csv", index=False)
    prepared(project, changed, "target")
    for stage in ("train", "evaluate"):
        run(project, "steadfit", stage, "a")
    found = pd.read_csv(project / "reports/runs/a/suspects.csv")["example"].isin([f"row {row + 2}" for row in rows])
    shares = {"among the top": found[: len(rows)].sum() / len(rows), "anywhere": found.sum() / len(rows)}
    return {"changed": len(rows), **shares, "listed": len(found)}


def variants(rows: pd.DataFrame, spec: TableInput) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "unchanged", rows
    for column in spec.columns:
        if column.kind == "number":
            nonzero = rows[rows[column.name].fillna(0) != 0]
            for name, factor in (("× 1,000", 1000), ("÷ 1,000", 0.001)):
                yield name, nonzero.assign(**{column.name: nonzero[column.name] * factor})
        elif column.kind == "category":
            yield "new category", rows.assign(**{column.name: "never seen"})
    yield (
        "nearly empty",
        rows.assign(**{column.name: "" if column.kind == "category" else np.nan for column in spec.columns[1:]}),
    )


def flagged(store: Store) -> dict[str, float]:
    flags = defaultdict(list)
    for fold in range(store.info.folds):
        training = store.rows("train", fold)
        spec = store.kind.fit(store.info.input, store.x, training, stored_targets(store, training), [])
        for name, rows in variants(store.x.take(store.rows("test", fold)), spec):
            flags[name].extend(unfamiliar_rows(rows, [spec]))
    return {name: np.mean(flagged) for name, flagged in flags.items()}


if __name__ == "__main__":
    data = Path(os.environ["STEADFIT_TEST_DATA"]).resolve()
    suite = sorted(data.glob("suite/*-fit.csv"))
    targets = dict.fromkeys(suite, "target") | {data / "tables/penguins.csv": "species"}
    with TemporaryDirectory() as scratch:
        folder = make_project(Path(scratch, "project"), {}, {})
        labels = [{"table": file.stem} | wrong_labels(folder, file) for file in suite]
        unfamiliar = [{"table": file.stem} | flagged(prepared(folder, file, name)) for file, name in targets.items()]
    print(*(tabulate(table, "keys", "github", ".3f") for table in (labels, unfamiliar)), sep="\n\n")
