"""The figures of docs/performance.md: python benchmarks/photos.py CLOTHING OTHERS [PART ...]

CLOTHING holds train/, validation/ and test/. OTHERS holds pictures of anything but clothes.
The parts are probe, few, folds, labels, backbones, memory and pretrained. The default is all, and takes half an hour.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run, write_params
from scale import generate, measure

BACKBONES = ("resnet18.a1_in1k", "mobilenetv4_conv_small", "convnext_atto.d2_in1k", "vit_small_patch14_dinov2.lvd142m")


def prepare(project: Path, source: Path, **entry: object) -> None:
    write_params(project, {"d": {"source": str(source)}}, {"a": {"dataset": "d", "recipe": "probe"} | entry})
    for stage in (["configure"], ["download", "d"], ["preprocess", "d"]):
        run(project, "steadfit", *stage)


def fit(project: Path, source: Path, **entry: object) -> str:
    prepare(project, source, **entry)
    seconds = sum(run(project, "steadfit", stage, "a").seconds for stage in ("train", "evaluate"))
    scores = json.loads((project / "reports/runs/a/metrics.json").read_bytes())
    return f"validation {scores['val']['accuracy']:.1%}, test {scores['test']['accuracy']:.1%}, in {seconds:.0f} s"


def variant(clothing: Path, folder: Path, training: dict[Path, str]) -> Path:
    """The clothing photos, with only these to train on, under these labels."""
    shutil.rmtree(folder, ignore_errors=True)
    for split in ("validation", "test"):
        shutil.copytree(clothing / split, folder / split)
    for file, label in training.items():
        (folder / "train" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / "train" / label)
    return folder


def few(clothing: Path, folder: Path, draw: int) -> Path:
    random, classes = np.random.default_rng(draw), sorted(clothing.glob("train/*"))
    files = [file for folder in classes for file in random.permutation(sorted(folder.iterdir()))[:40]]
    return variant(clothing, folder, {file: file.parent.name for file in files})


def flagged(project: Path, folder: Path) -> str:
    run(project, "steadfit", "predict", "a", folder, "--out", "answers.csv")
    flags = pd.read_csv(project / "answers.csv")["unfamiliar"]
    return f"{flags.mean():.1%} of {len(flags)}"


def wrong_labels(project: Path, clothing: Path, folder: Path, draw: int) -> float:
    random, files = np.random.default_rng(draw), sorted(clothing.glob("train/*/*"))
    labels = {file: file.parent.name for file in files}
    classes = set(labels.values())
    wrong = {
        file: random.choice(sorted(classes - {labels[file]})) for file in random.permutation(files)[: len(files) // 20]
    }
    fit(project, variant(clothing, folder, labels | wrong))
    top = pd.read_csv(project / "reports/runs/a/suspects.csv")["example"][: len(wrong)]
    return top.isin([f"train/{label}/{file.name}" for file, label in wrong.items()]).sum() / len(wrong)


def memory(project: Path, folder: Path, count: int) -> str:
    for label in range(10):
        generate(folder, label, count // 10)
    prepare(project, folder, image_size=14)  # one patch, as the size of an image does not change what grows
    peaks = {
        stage: measure(project, stage, key)[1]
        for stage, key in (("preprocess", "d"), ("train", "a"), ("evaluate", "a"))
    }
    return ", ".join(f"{stage} {peak / 1e6:.0f} MB" for stage, peak in peaks.items())


def main(clothing: Path, others: Path, parts: list[str], scratch: Path) -> None:
    project, copy = make_project(scratch / "project", {}, {}), scratch / "photos"
    run(project, "steadfit", "sync")
    if "probe" in parts:
        print("probe, three seeds:", fit(project, clothing))
        print("A second run:", fit(project, clothing, seeds=[3, 4, 5]))
        print("Unfamiliar: others", flagged(project, others), "and clothes", flagged(project, clothing / "test"))
    for draw in range(3 * ("few" in parts)):
        print(f"40 photos a class, draw {draw}:", fit(project, few(clothing, copy, draw)))
    for draw in range(3 * ("folds" in parts)):
        reported = fit(project, few(clothing, copy, draw) / "train")
        run(project, "steadfit", "score", "a", clothing / "test", "--out", f"scored-{draw}")
        shipped = json.loads((project / f"scored-{draw}/metrics.json").read_bytes())["accuracy"]
        print(f"Only those photos, in folds, draw {draw}: {reported}. The shipped model on others: {shipped:.1%}")
    for draw in range(3 * ("labels" in parts)):
        print(f"Wrong labels found, draw {draw}: {wrong_labels(project, clothing, copy, draw):.1%}")
    for name in BACKBONES * ("backbones" in parts):
        for recipe, budget in (("probe", {}), ("pretrained", {"epochs": 5})):
            outcome = fit(project, few(clothing, copy, 0), recipe=recipe, model={"backbone": name}, seeds=[0], **budget)
            print(f"{name}, {recipe}, 40 photos a class:", outcome)
    for count in (3_000, 30_000) * ("memory" in parts):
        print(f"Private memory, {count:,} images:", memory(project, scratch / str(count), count))
    if "pretrained" in parts:
        print("pretrained, one seed:", fit(project, clothing, recipe="pretrained", seeds=[0]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    chosen = sys.argv[3:] or ["probe", "few", "folds", "labels", "backbones", "memory", "pretrained"]
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), chosen, Path(temporary))
