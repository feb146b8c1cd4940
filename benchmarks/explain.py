"""Whether heat maps point at the garment, and how long a blend takes to explain 100 rows.

python benchmarks/explain.py CLOTHING    # a folder with train/, validation/ and test/, each with class folders
"""

import shutil
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import make_project, run
from large_tables import made_up
from PIL import Image
from sklearn.datasets import load_sample_images

import steadfit

SIDE, EACH = 126, 40
BACKGROUNDS = {"plain": 1, "blurred scene": 8, "sharp scene": SIDE}  # the pixels along a side that the scene keeps
RUNS = {"dinov2": {"recipe": "probe"}, "resnet18": {"recipe": "probe", "model": {"backbone": "resnet18.a1_in1k"}}}


def pasted(photos: list[Path], background: str) -> tuple[np.ndarray, np.ndarray]:
    """Each photo in one quarter of a background; and that quarter. The scenes are crops of a temple and a flower."""
    random, scenes, half, pictures = np.random.default_rng(0), load_sample_images().images, SIDE // 2, []
    for photo, quarter in zip(photos, quarters := random.integers(2, size=(len(photos), 2)), strict=True):
        top, left = random.integers(200), random.integers(400)
        scene = Image.fromarray(scenes[random.integers(2)][top : top + 220, left : left + 220])
        picture = scene.resize((BACKGROUNDS[background],) * 2).resize((SIDE, SIDE))
        picture.paste(Image.open(photo).resize((half, half)), (half * int(quarter[1]), half * int(quarter[0])))
        pictures.append(np.asarray(picture))
    return np.array(pictures), quarters


def pointing(model: Path, photos: list[Path], background: str) -> str:
    (pictures, quarters), loaded = pasted(photos, background), steadfit.load(model)
    hottest = np.column_stack(np.divmod(loaded.explain(pictures).reshape(len(photos), -1).argmax(axis=1), SIDE))
    hits = (hottest // (SIDE // 2) == quarters).all(axis=1)
    right = loaded.predict(pictures).to_numpy() == [photo.parent.name for photo in photos]
    return (
        f"{hits.mean():.0%} of {len(hits)}, and {hits[right].mean():.0%} of the {right.sum()} that it answers rightly"
    )


def train_on_clothing(clothing: Path, folder: Path) -> Path:
    runs = {name: {"dataset": "d", "seeds": [0]} | settings for name, settings in RUNS.items()}
    project = make_project(folder, {"d": {"source": "photos", "image_size": SIDE, "split": {"folds": 1}}}, runs)
    for class_folder in (clothing / "train").iterdir():
        (project / "photos" / class_folder.name).mkdir(parents=True)
        for photo in sorted(class_folder.iterdir())[:EACH]:
            shutil.copy(photo, project / "photos" / class_folder.name)
    run(project, "dvc", "repro")
    return project


def on_rows(folder: Path) -> float:
    """The whole command, for a blend in five folds on 20 columns."""
    project = make_project(
        folder, {"d": {"source": "t.csv", "target": "y"}}, {"r": {"dataset": "d", "recipe": "blend", "seeds": [0]}}
    )
    table = made_up(5100, numbers=False).drop(columns=["x18", "x19"])
    table[100:].to_csv(project / "t.csv", index=False)
    table[:100].to_csv(project / "new.csv", index=False)
    run(project, "dvc", "repro")
    return run(project, "steadfit", "explain", "r", "new.csv", "--out", "why").seconds


if __name__ == "__main__":
    with TemporaryDirectory() as photos, TemporaryDirectory() as rows:
        project, tested = train_on_clothing(Path(sys.argv[1]), Path(photos)), sorted(Path(sys.argv[1]).glob("test/*/*"))
        for name, background in product(RUNS, BACKGROUNDS):
            found = pointing(project / "models" / name, tested[::3], background)
            print(f"{name}, {background}: the hottest point is on the garment in {found}", flush=True)
        print(f"100 rows: {on_rows(Path(rows)):.1f} s")
