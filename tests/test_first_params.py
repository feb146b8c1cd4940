"""`steadfit init --data`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from image_samples import photo, saved
from projects import contents

from steadfit import paths
from steadfit.commands.project.init import init
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.stages.configure.params import read_params
from steadfit.stages.configure.stage import configure
from steadfit.stages.download import download
from steadfit.stages.preprocess import preprocess

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"id": range(60), "Left: y/n": ["yes", "no"] * 30, "spent": RANDOM.normal(size=60).round(3), "plan": [*"abc"] * 20}
)
PIXELS = RANDOM.integers(0, 256, (60, 8, 8), np.uint8)


def write_photos(folder, name_of, side=80):
    for number in range(30):
        path = folder / name_of(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(number, side, side).save(path)


def table(folder):
    path = folder / "2024 Kunden #1 é.csv"
    ROWS.to_csv(path, index=False, sep=";")
    return path, "left: Y/N"


def class_folders(folder):
    write_photos(folder / "pets", lambda number: f"{['no', 'yes'][number % 2]}/{number}.jpg")
    return folder / "pets", None


def labelled_photos(folder):
    write_photos(folder / "moles", lambda number: f"train_images/m{number}.jpg")
    rows = ROWS[:30].assign(id=[f"m{number}" for number in range(30)])
    rows.to_csv(folder / "moles/train.csv", index=False)
    return folder / "moles", "Left: y/n"


def parquet(folder):
    images = [saved(photo(number, 20, 20).convert("L")) for number in range(60)]
    path = folder / "null.parquet"
    ROWS.assign(image=images).to_parquet(path)
    return path, "Left: y/n"


def pixel_table(folder):
    pixels = pd.DataFrame(PIXELS.reshape(60, -1)).add_prefix("pixel")
    path = folder / "digits.csv"
    pixels.assign(label=ROWS["Left: y/n"]).to_csv(path, index=False)
    return path, "label"


def arrays(folder):
    path = folder / "signs.npz"
    np.savez(path, x=PIXELS, y=ROWS["Left: y/n"].to_numpy(str))
    return path, None


@pytest.mark.parametrize(
    ("make", "name", "recipes"),
    [
        (table, "kunden-1-e", ["logistic", "blend"]),
        (class_folders, "pets", ["cnn", "probe"]),
        (labelled_photos, "moles", ["cnn", "probe"]),
        (parquet, "data", ["dense", "cnn"]),
        (pixel_table, "digits", ["dense", "cnn"]),
        (arrays, "signs", ["dense", "cnn"]),
    ],
)
def test_the_runs_suit_the_data(tmp_path, monkeypatch, make, name, recipes):
    mine = tmp_path / "mine"
    mine.mkdir()
    (data, target), before = make(mine), contents(mine)
    monkeypatch.chdir(mine)
    init(tmp_path / "project", data=Path(data.name), target=target)
    monkeypatch.chdir(tmp_path / "project")
    configure()
    download(name)
    preprocess(name)
    assert Store(paths.PROCESSED / name).info.classes == ["no", "yes"]
    assert list(read_params()[1].values())[1]["baseline"] == f"{name}-{recipes[0]}"
    assert [run["recipe"] for run in read_params()[1].values()] == recipes
    assert contents(mine) == before


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (
            table,
            None,
            r"--target.\nLikely columns:\n  Left: y/n: 2 values \(yes, no\)\n  plan: 3 values \(a, b, c\)\n  spent",
        ),
        (table, "plam", 'no column "plam". Did you mean "plan"'),
        (labelled_photos, None, "Likely columns:\n  Left"),
        (pixel_table, None, "Likely columns:\n  label"),
        (class_folders, "label", "no table in .* names its images"),
        (lambda folder: (class_folders(folder)[0] / "yes", None), None, "no image is in a class folder"),
        (lambda folder: (folder / "absent.csv", None), None, "does not exist"),
        (lambda folder: (folder, None), None, "inside your data"),
    ],
)
def test_data_that_cannot_train_makes_no_project(tmp_path, make, target, message):
    with pytest.raises(UserError, match=message) as error:
        init(tmp_path / "project", data=make(tmp_path)[0], target=target)
    assert "params.yaml" not in str(error.value)
    assert not (tmp_path / "project").exists()


def test_data_inside_the_project_is_named_from_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", encoding="utf-16")
    init(Path(), data=Path("rows.csv"), target="plan", encoding="utf-16", sheet=None)
    assert read_params()[0] == {
        "rows": {
            "source": "rows.csv",
            "target": "plan",
            "encoding": "utf-16",
            "task": "classification",
            "group": False,
            "split": {"shuffle": True},
            "ignore": ["column 1", "id"],
            "types": {"column 1": "identifier", "id": "identifier"},
        }
    }
