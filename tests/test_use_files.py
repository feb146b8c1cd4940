"""`predict` and `export` lose no file, take odd folders and names, and refuse a damaged model."""

import csv
import os
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from handmade import make_run, make_store
from PIL import Image
from projects import ROOT, contents
from safetensors.numpy import load_file, save_file

from steadfit import load
from steadfit.commands.export import export as exporting
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.serve import serve
from steadfit.errors import UserError
from steadfit.models.trained import predictor, served, weights
from steadfit.report import files

FORMAT_1 = ROOT / "tests/fixtures/format-1"
DIGITS = str(FORMAT_1 / "digits/model")
CLASSES = ["Łódź", "=\x1b[31mred"]
OUT, EXPORTED = Path("out.csv"), Path("exported")


@pytest.fixture
def model(workspace):
    make_store("towns", CLASSES, 20, identifiers={"order": "A{}"})
    make_run("a", "towns")
    rows = {"order": ["A1", "A2"], f"sign of {CLASSES[0]}": [2, 0], f"sign of {CLASSES[1]}": [0, 3]}
    pd.DataFrame(rows).to_csv("new.csv", index=False)
    return Path("models/a")


def predict_to(out, run="a", path="new.csv"):
    predict(run, [Path(path)], out, None, "utf-8")


EDITS = {
    "a last column": lambda rows: [[*row, "checked"] for row in rows],
    "a column among the identifiers": lambda rows: [[*row[:3], "checked", *row[3:]] for row in rows],
    "a note beside a row": lambda rows: [*rows[:-1], [*rows[-1], "wrong?"]],
    "a note below": lambda rows: [*rows, ["ask Ana"]],
    "a note above": lambda rows: [["Monday"], *rows],
    "a corrected class": lambda rows: [*rows[:-1], [rows[-1][0], CLASSES[0], *rows[-1][2:]]],
    "a note in an example": lambda rows: [*rows[:-1], [f"{rows[-1][0]} CHECKED by Ann", *rows[-1][1:]]],
    "a column like a class's": lambda rows: [[*rows[0], "p_mine"], *([*row, "0.500000"] for row in rows[1:])],
    "a deleted row": lambda rows: rows[:-1],
    "a note for a number": lambda rows: [*rows[:-1], [*rows[-1][:-2], "too high", rows[-1][-1]]],
}


@pytest.mark.parametrize("edit", EDITS)
def test_predict_keeps_an_output_that_the_user_edited(model, edit):
    predict_to(OUT)
    rows = list(csv.reader(OUT.read_text("utf-8-sig").splitlines()))
    with OUT.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(EDITS[edit](rows))
    edited = OUT.read_bytes()
    with pytest.raises(UserError, match="has been edited"):
        predict_to(OUT)
    assert OUT.read_bytes() == edited


def test_predict_replaces_a_plain_output_of_any_run(model):
    predict_to(OUT, str(FORMAT_1 / "iris/model"), FORMAT_1 / "iris/rows.csv")
    predict_to(OUT)
    assert pd.read_csv(OUT)["order"].tolist() == ["A1", "A2"]
    predict_to(OUT, DIGITS, FORMAT_1 / "digits/images")
    assert len(pd.read_csv(OUT)) == 5


def test_answering_a_table_imports_nothing_for_images_or_training(model, monkeypatch):
    predict_to(None)
    monkeypatch.setattr("steadfit.data", sys.modules["steadfit.data"])  # so that it is put back afterwards
    for name in [name for name in sys.modules if name.startswith("steadfit.data")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(served, "new_reader", import_module("steadfit.data.read.readers").new_reader)
    predict_to(None)
    loaded = {name.removeprefix("steadfit.data.") for name in sys.modules if name.startswith("steadfit.data.")}
    assert "read.tables.new" in loaded
    assert loaded.isdisjoint(["guess", "checks", "read.images", "read.tables.source", "read.text_files", "read.npz"])


def test_predict_needs_no_cache_but_then_replaces_nothing(model, monkeypatch):
    monkeypatch.setenv("STEADFIT_CACHE", "new.csv/cache")  # no folder can be made there
    predict_to(OUT)
    assert len(pd.read_csv(OUT)) == 2
    with pytest.raises(UserError, match="not an earlier output"):
        predict_to(OUT)


def test_predict_names_the_rows_that_it_passes_over(model, capsys):
    header, first, second = Path("new.csv").read_text().splitlines()
    Path("new.csv").write_text("\n".join([header, first, ",,", second, "Total,2,3", "Source: ONS"]))
    predict_to(OUT)
    assert pd.read_csv(OUT)["example"].tolist() == ["row 2", "row 3", "row 4"]
    assert re.findall(r"left out new.csv, row (\d)", capsys.readouterr().err) == ["5", "6"]


def test_keep_carries_columns_over_as_text(model, capsys):
    more = {"Zip": ["007", "1.10"], "note": ["=1+1", "NA"], "predicted": ["mine", ""]}
    pd.read_csv("new.csv").assign(**more).to_csv("new.csv", index=False)
    keep = ["note", "zip", "order", "predicted", "note"]
    predict("a", [Path("new.csv")], OUT, None, "utf-8", keep=keep)
    answers = pd.read_csv(OUT, dtype=str, keep_default_na=False)
    assert [*answers.iloc[:, 3:-3].to_dict("list").items()] == [
        ("order", ["A1", "A2"]),
        ("note", ["'=1+1", "NA"]),
        ("Zip", ["007", "1.10"]),
        ("source_predicted", ["mine", ""]),
    ]
    predict("a", [Path("new.csv")], None, None, "utf-8", keep=keep)
    assert re.search(r"A1 +=1\+1 +007 +mine", capsys.readouterr().out)
    with pytest.raises(UserError, match=r'new\.csv has no column "notes"\. Did you mean "note"'):
        predict("a", [Path("new.csv")], None, None, "utf-8", keep=["notes"])
    with pytest.raises(UserError, match="images is not a table"):
        predict(DIGITS, [FORMAT_1 / "digits/images"], None, None, "utf-8", keep=["note"])


def write_rows(cells):
    rows = {"order": [f"A{row}" for row in range(len(cells))], f"sign of {CLASSES[0]}": cells}
    pd.DataFrame(rows | {f"sign of {CLASSES[1]}": 1}).to_csv("new.csv", index=False)


def test_a_bad_row_gets_an_empty_answer_in_its_place(model, capsys):
    write_rows([3, "heavy", -3, "1e999"])
    predict("a", [Path("new.csv")], OUT, None, "utf-8", min_confidence=0.5)
    lines, output = OUT.read_text("utf-8-sig").splitlines(), capsys.readouterr()
    assert lines[2::2] == ["row 3,,,A1,,,", "row 5,,,A3,,,"]
    assert [line.split(",")[1] for line in lines[1::2]] == [CLASSES[0], f"'{CLASSES[1]}"]
    named = re.findall(r'no answer for new.csv, row (\d): "(\w+)" in column .* is not a number', output.err)
    assert named == [("3", "heavy"), ("5", "1e999")]
    assert "cannot be read: 2 of 4" in output.out
    assert "below 0.5: 0 of 4" in output.out
    predict_to(None)
    assert re.search(r"row 3 +A1\n", capsys.readouterr().out)


def test_a_row_with_too_many_cells_costs_only_its_own_answer(model, capsys):
    write_rows([3, 3, -3])
    header, *rows = Path("new.csv").read_text("utf-8").splitlines()
    Path("new.csv").write_text("\n".join([header, rows[0], rows[1] + ",7", rows[2]]), "utf-8")
    predict_to(OUT)
    assert pd.read_csv(OUT)["confidence"].isna().tolist() == [False, True, False]
    assert "no answer for new.csv, row 3 has" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "message"), [(["heavy"], "is not a number"), (["heavy"] * 5 + [1] * 4 + [""] * 9, "Most of the column")]
)
def test_a_bad_column_or_a_file_of_bad_rows_stops(model, cells, message):
    write_rows(cells)
    with pytest.raises(UserError, match=message):
        predict_to(OUT)
    assert not OUT.exists()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_images_keeps_its_bad_rows_and_columns(workspace, capsys, suffix):
    files = [FORMAT_1 / f"digits/images/{digit}.png" for digit in range(3)]
    if suffix == "csv":
        table = pd.DataFrame([np.ravel(Image.open(file)) for file in files], dtype=object).add_prefix("pixel")
        table.iloc[1, 5] = "dark"
    else:
        table = pd.DataFrame({"image": [files[0].read_bytes(), b"cut", files[2].read_bytes()]})
    getattr(table.assign(tag=["007", "b", "c"]), f"to_{suffix}")(path := Path(f"new.{suffix}"), index=False)
    predict(DIGITS, [path], OUT, None, "utf-8", keep=["tag"])
    answers = pd.read_csv(OUT, dtype=str, keep_default_na=False)
    assert answers[["predicted", "tag"]].to_numpy().tolist() == [["0", "007"], ["", "b"], ["2", "c"]]
    assert f"no answer for {answers['example'][1]}: " in capsys.readouterr().err


def disk_full(*arguments):
    raise OSError("No space left on device")


def test_a_failed_write_leaves_the_earlier_output_whole(model, monkeypatch):
    predict_to(OUT)
    before, as_text = contents(Path(), "*"), files.as_text
    monkeypatch.setattr(files, "as_text", lambda cell: disk_full() if cell == "row 3" else as_text(cell))
    with pytest.raises(OSError, match="No space"):
        predict_to(OUT)
    assert contents(Path(), "*") == before


def test_of_two_commands_with_one_out_the_one_that_succeeds_has_its_rows_there(model, monkeypatch):
    def meanwhile(cell):
        monkeypatch.setattr(files, "as_text", as_text)
        predict_to(OUT, DIGITS, FORMAT_1 / "digits/images")
        return as_text(cell)

    as_text = files.as_text
    monkeypatch.setattr(files, "as_text", meanwhile)
    with pytest.raises(UserError, match="while this command ran"):
        predict_to(OUT)
    assert pd.read_csv(OUT)["predicted"].tolist() == [0, 1, 2, 3, 4]
    assert not list(Path().glob(".*.partial"))


def test_a_replaced_output_keeps_its_mode_and_its_link(model):
    OUT.symlink_to(real := Path("real.csv"))
    predict_to(OUT)
    real.chmod(0o600)
    predict_to(OUT, DIGITS, FORMAT_1 / "digits/images")
    assert (OUT.is_symlink(), real.stat().st_mode & 0o777, len(pd.read_csv(real))) == (True, 0o600, 5)


def test_predict_follows_links_but_no_loop_and_takes_any_file_name(workspace, capsys):
    for name in ("photos/a/0.png", os.fsdecode(b"photos/caf\xe9.png"), "elsewhere/1.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(FORMAT_1 / "digits/images/0.png", name)
    Path(os.fsdecode(b"photos/bad\xff.png")).touch()
    for link, target in {"photos/a/back": "photos", "photos/b": "elsewhere", "elsewhere/up": "."}.items():
        Path(link).symlink_to(workspace / target)
    names = ["photos/a/0.png", "photos/b/1.png", r"photos/caf\udce9.png"]
    predict_to(None, DIGITS, "photos")
    output = capsys.readouterr()
    assert re.findall(r"photos\S+", output.out) == names
    assert re.findall(r"left out (\S+):", output.err) == ["photos/a/back", "photos/b/up", r"photos/bad\udcff.png"]
    predict_to(OUT, DIGITS, "photos")
    assert pd.read_csv(OUT)["example"].tolist() == names


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_tables_name_need_not_be_utf_8(workspace, suffix):
    rows, path = pd.read_csv(FORMAT_1 / "iris/rows.csv"), Path(f"rows.{suffix}")
    {"csv": rows.to_csv, "parquet": rows.to_parquet, "xlsx": rows.to_excel}[suffix](path, index=False)
    odd = Path(shutil.copy(path, os.fsdecode(b"caf\xe9." + suffix.encode())))
    predict(str(FORMAT_1 / "iris/model"), [path, odd], OUT, None, "utf-8")
    first, second = np.split(pd.read_csv(OUT)["confidence"].to_numpy(), 2)
    assert first.tolist() == second.tolist()
    assert len(first) == len(rows)


@pytest.fixture
def exported(model, monkeypatch):
    """Tracing the network is slow, so later exports of the run "a" reuse its graph."""
    graph = exporting.build_graph(predictor.Predictor(model)).SerializeToString()
    monkeypatch.setattr(exporting, "build_graph", lambda predictor: onnx.load_from_string(graph))
    export("a", EXPORTED)
    shutil.copytree(model, "models/b")  # the same model, with another card
    return contents(EXPORTED)


@pytest.mark.slow
def test_export_replaces_only_its_own_unchanged_files(exported):
    edited_graph = onnx.load_from_string(exported["model.onnx"])
    edited_graph.doc_string = "mine"
    edits = [("model-card.md", exported["model-card.md"] + b"A note."), ("classes.json", b"[]")]
    edits += [("model.onnx", b"mine"), ("model.onnx", edited_graph.SerializeToString())]
    for name, content in edits:
        (EXPORTED / name).write_bytes(content)
        with pytest.raises(UserError, match=f"{name} exists"):
            export("b", EXPORTED)
        assert contents(EXPORTED) == exported | {name: content}
        (EXPORTED / name).write_bytes(exported[name])
    export("b", EXPORTED)
    assert (EXPORTED / "model-card.md").read_bytes().startswith(b"# b\n")

    Path("model-card.md").write_text("My own card")
    with pytest.raises(UserError, match=r"model-card\.md exists"):
        export("a", Path())
    assert not Path("model.onnx").exists()


@pytest.mark.slow
def test_a_failed_write_leaves_the_earlier_export_whole(exported, monkeypatch):
    write = Path.write_bytes
    monkeypatch.setattr(
        Path,
        "write_bytes",
        lambda path, data: disk_full(write(path, data[:9])) if "card" in path.name else write(path, data),
    )
    with pytest.raises(OSError, match="No space"):
        export("b", EXPORTED)
    assert contents(EXPORTED) == exported


@pytest.mark.slow
def test_the_card_shows_any_class_harmlessly(exported):
    assert "\x1b" not in exported["model-card.md"].decode()


def assert_refused_everywhere(folder):
    for use in (
        lambda: predict_to(None, str(folder), "."),
        lambda: export(str(folder), EXPORTED),
        lambda: serve(str(folder), "127.0.0.1", 0),
        lambda: load(folder),
        lambda: served._load_pyfunc(str(folder)),
    ):
        with pytest.raises(UserError, match="is damaged"):
            use()


@pytest.mark.parametrize("damage", [lambda data: data[:-8] + b"\xff" * 8, lambda data: data[:-8], None])
@pytest.mark.parametrize("release", ["this", "0.1.0"])
def test_overwritten_cut_or_missing_weights_are_refused(model, release, damage):
    folder = model if release == "this" else shutil.copytree(DIGITS, Path("old"))
    for path in folder.glob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert_refused_everywhere(folder)


def test_the_hash_also_finds_damage_that_is_finite(model):
    arrays = load_file(path := model / "weights.safetensors")
    save_file({name: array * 2 for name, array in arrays.items()}, path)
    assert_refused_everywhere(model)


def test_the_weights_are_hashed_once_for_all_seeds(model, monkeypatch):
    hashed, files_hash = [], weights.files_hash
    x = pd.read_csv("new.csv").drop(columns="order")
    expected = [predictor.Predictor(model, seed).values(x).tolist() for seed in (0, 1, 2)]
    monkeypatch.setattr(weights, "files_hash", lambda paths: hashed.append(paths) or files_hash(paths))
    assert [each.values(x).tolist() for each in predictor.Predictor(model).each_seed()] == expected
    assert len(hashed) == 1
