"""The model of docs/extending.md works as it is written there, once it is added to `KINDS`."""

import re
import sys
from pathlib import Path
from types import ModuleType

import onnxruntime
import pandas as pd
from projects import ONE_SPLIT, ROOT, prepare
from sklearn.datasets import make_blobs

import steadfit
from steadfit.commands.export.export import export
from steadfit.models.registry import KINDS
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train


def test_the_guides_centroids_learn_and_export(untracked, monkeypatch):
    guide = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    centroids = ModuleType("steadfit.models.centroids")
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], vars(centroids))
    monkeypatch.setitem(sys.modules, centroids.__name__, centroids)
    monkeypatch.setitem(KINDS, "centroids", centroids.KIND)
    Path("conf/model/centroids.yaml").write_text(f"name: centroids\n_target_: {centroids.__name__}.fit_centroids\n")
    recipe = Path("conf/recipe/logistic.yaml").read_text()
    Path("conf/recipe/centroids.yaml").write_text(recipe.replace("/model: logistic", "/model: centroids"))

    points, blobs = make_blobs(150, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
    rows = pd.DataFrame(points, columns=["a", "b"])
    rows.assign(blob=blobs).to_csv("blobs.csv", index=False)
    run = {"dataset": "blobs", "recipe": "centroids", "seeds": [0]}
    prepare({"blobs": {"source": "blobs.csv", "target": "blob"} | ONE_SPLIT}, {"near": run})
    train("near")
    evaluate("near")
    assert steadfit.load("near").predict(rows).tolist() == blobs.tolist()

    export("near", Path("export"))
    _, predicted = onnxruntime.InferenceSession("export/model.onnx").run(None, {"a": points[:, 0], "b": points[:, 1]})
    assert predicted.tolist() == blobs.tolist()
