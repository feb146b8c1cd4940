"""Examples that `exclude` leaves out, and the copies that the dataset's page offers for it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from image_samples import photo, saved
from projects import IRIS
from test_image_tables import LABELS, X, stored, write

from steadfit.data.examples import LEFT_OUT, TEST, TRAIN
from steadfit.errors import UserError
from steadfit.report import dataset_page as page
from steadfit.report.pictures import example_picture

pytestmark = pytest.mark.usefixtures("workspace")


def folder():
    for index, label in enumerate(LABELS):
        write(f"pets/={label}/{index}.png", saved(photo(index, 8, 8)))
    return {"source": "pets", "split": {"folds": 3}}


def table():
    size = np.random.default_rng(0).normal(size=60).round(3)
    pd.DataFrame({"size": size, "y": ["a", "b"] * 30}).to_csv("rows.csv", index=False)
    return {"source": "rows.csv", "target": "y"}


def arrays():
    np.savez("arrays.npz", x=X.astype(np.uint16) * 16, y=LABELS)
    return {"source": "arrays.npz"}


@pytest.mark.parametrize("source", [folder, table, lambda: IRIS])
def test_no_other_example_moves(source):
    dataset = source()
    store, _ = stored(**dataset)
    names, folds, x, y = store.examples["example"].tolist(), store.folds, np.array(store.x), store.y
    rows = [store.rows("test")[0], *store.rows("train")[:2]]
    exclude = ["'" * names[row].startswith("=") + names[row] for row in rows]
    store, findings = stored(**dataset, exclude=exclude)
    assert store.examples["example"].tolist() == np.delete(names, rows).tolist()
    assert np.array_equal(store.folds, np.delete(folds, rows, axis=1))
    assert np.array_equal(store.x, np.delete(x, rows, axis=0))
    assert np.array_equal(store.y, np.delete(y, rows))
    assert f"3 examples, of which {3 if len(folds) > 1 else 1} would have been tested" in findings["excluded"].message
    assert findings["excluded"].beside_scores


def test_an_excluded_row_leaves_no_class_or_category():
    dataset = table()
    frame = pd.read_csv("rows.csv").assign(colour=["red", "red", "blue"] * 20)
    frame.loc[3] = [0.5, "typo", "mauve"]
    frame.to_csv("rows.csv", index=False)
    store, _ = stored(**dataset, exclude="row 5")
    assert (store.info.classes, store.info.input.columns[1].categories) == (["a", "b"], ["blue", "red"])


def test_an_excluded_image_sets_neither_the_range_nor_the_colours():
    dataset = arrays()
    row = stored(**dataset)[0].rows("train")[0]
    x = X.astype(np.uint16) * 16
    x[row] *= 10
    np.savez("arrays.npz", x_train=x, y_train=LABELS, x_val=x[1:3] + 99, y_val=LABELS[1:3])
    assert stored(**dataset, exclude=[f"x_train[{row}]"])[0].info.input.value_range[1] <= 255 * 16
    for index, label in enumerate(LABELS):
        write(f"scans/{label}/{index}.png", saved(photo(index, 8, 8).convert("L" if index else "RGB")))
    assert stored(source="scans", exclude=["cat/0.png"])[0].info.input.channels == 1


def test_conflicting_copies_are_pictured_and_excluding_one_frees_the_other(monkeypatch):
    for index, label in enumerate(LABELS):
        write(f"pets/{'train' if index < 20 else 'test'}/{label}/{index}.png", saved(photo(index, 8, 8)))
    for index in (0, 2):
        write(f"pets/test/dog/a&{index}.png", saved(photo(index, 8, 8)))
    monkeypatch.setattr(page, "CONFLICTS", 1)
    store, _ = stored(source="pets")
    section = page.dataset_page("d", store).split('id="conflicts"')[1].split("</section>")[0]
    assert (section.count(example_picture(X[0])), section.count("<img")) == (2, 2)
    assert all(text in section for text in ("test/dog/a&amp;0.png", "train/cat/0.png", "first 1 of 2"))
    store, findings = stored(source="pets", exclude=["test/dog/a&0.png"])
    split = dict(zip(store.examples["example"], store.folds[0], strict=True))
    assert [split[name] for name in ("train/cat/0.png", "train/cat/2.png", "test/dog/a&2.png")] == [
        TRAIN,
        LEFT_OUT,
        TEST,
    ]
    assert len(findings["conflicting_labels"].items) == 1
    assert Path("pets/test/dog/a&0.png").exists()


def test_a_wrong_name_or_too_many_are_refused():
    dataset = table()
    with pytest.raises(UserError, match=r'exclude names "Row 7", which is no example\. Did you mean "row 7"'):
        stored(**dataset, exclude=["Row 7"])
    store, _ = stored(**dataset)
    with pytest.raises(UserError, match="exclude leaves no test example"):
        stored(**dataset, exclude=store.examples["example"][store.rows("test")].tolist())
