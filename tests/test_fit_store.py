"""A fit is trained once, whatever asks for it, and again whenever anything that decides it has changed."""

import io
import os
import re
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import grimp
import numpy as np
import pandas as pd
import pytest
from projects import DIGITS, IRIS, ONE_SPLIT, ROOT, contents, long, mlflow_client, prepare, runs_named

from steadfit import paths
from steadfit.commands.clean import clean
from steadfit.commands.tune.study import tune
from steadfit.data.store import Store
from steadfit.models import fit_store
from steadfit.schema.run import RunSettings
from steadfit.stages.train import fitting, growth, stage
from steadfit.stages.train.stage import train
from steadfit.stages.train.training import Training

RUN = {"dataset": "d", "recipe": "iris-8", "seeds": [0], "epochs": 2, "schedule": "cosine", "accelerator": "cpu"}
LOGISTIC = {"dataset": "d", "recipe": "logistic", "seeds": [0]}
BLEND = {"dataset": "d", "recipe": "blend", "seeds": [0], "steps": 5, "accelerator": "cpu"}
BLEND |= {"blend": {"forest": {"trees": 3}}}
CNN = {"dataset": "d", "recipe": "cnn", "seeds": [0], "steps": 5, "model": {"channels": [4], "hidden": [8]}}
TWO_FOLDS = {"split": {"folds": 2}}


@pytest.fixture(autouse=True)
def _one_draw(fitted, monkeypatch):
    monkeypatch.setattr(growth, "DRAWS", 1)


def trained(entry, dataset=IRIS, run="a"):
    prepare({entry["dataset"]: dataset}, {run: entry})
    with mock.patch.multiple(stage, LiveRecord=mock.MagicMock(), log_run=mock.Mock()):
        train(run)
    return contents(paths.MODELS / run)


def training_of(entry, dataset=IRIS):
    prepare({entry["dataset"]: dataset}, {"a": entry})
    settings = RunSettings.read(paths.run_config("a"))
    return Training(settings, *fitting.prepare(settings, Store(paths.PROCESSED / settings.dataset)))


@pytest.mark.parametrize(
    ("entry", "dataset"),
    [
        (CNN | {"accelerator": "cpu"}, DIGITS),
        (BLEND, IRIS | TWO_FOLDS),
        (LOGISTIC, {"source": "conf/source/diabetes.yaml"} | TWO_FOLDS),
        long(BLEND, {"source": "conf/source/diabetes.yaml"} | TWO_FOLDS),
    ],
)
def test_a_model_from_the_store_has_the_bytes_of_a_trained_one(workspace, fitted, capsys, entry, dataset):
    first = trained(entry, dataset)
    count = len(fitted)
    assert "from the store" not in capsys.readouterr().out
    assert trained(entry, dataset, "b") == first
    assert len(fitted) == count and paths.times("b").read_bytes() == paths.times("a").read_bytes()
    output = capsys.readouterr().out
    assert f"Fits from the store: {count} of {count}." in output and "Training" not in output


def test_a_further_seed_trains_alone_and_the_user_can_have_all_trained_again(workspace, fitted, monkeypatch, capsys):
    entry = RUN | {"schedule": "constant"}  # which keeps its checkpoints too
    trained(entry | {"seeds": [1]})
    both = trained(entry | {"seeds": [0, 1]})
    assert fitted == [(1, 0), (0, 0)] and "Fits from the store: 1 of 2." in capsys.readouterr().out
    monkeypatch.setenv(fit_store.RETRAIN, "1")
    assert trained(entry | {"seeds": [0, 1]}) == both
    assert fitted[2:] == [(0, 0), (1, 0)]
    assert not re.search("from the store|finished already", capsys.readouterr().out)


def test_a_model_that_draws_no_random_numbers_serves_every_seed(workspace, fitted):
    trained(LOGISTIC | {"seeds": [3]})
    from_the_store = trained(LOGISTIC | {"seeds": [1, 2]})
    assert len(fitted) == 1
    shutil.rmtree(paths.FITS)
    assert trained(LOGISTIC | {"seeds": [1, 2]}) == from_the_store


def test_only_the_fold_whose_settings_differ_is_trained(workspace, fitted):
    trained(RUN, IRIS | TWO_FOLDS)
    tuned = trained(RUN | {"by_fold": [{}, {"optimizer.lr": 0.02}]}, IRIS | TWO_FOLDS)
    assert fitted == [(0, 0), (0, 1), (0, 1)]
    shutil.rmtree(paths.FITS)
    assert trained(RUN | {"by_fold": [{}, {"optimizer.lr": 0.02}]}, IRIS | TWO_FOLDS) == tuned


def test_tune_and_train_share_the_untuned_fit(tracked, fitted):
    prepare({"d": IRIS}, {"a": RUN | {"seeds": [0, 1]}})
    tune("a", 1)
    trained(RUN | {"seeds": [0, 1]})
    assert fitted == [(0, 0), (1, 0)]


def test_mlflow_keeps_the_record_of_a_renamed_run_and_gets_a_new_one_for_a_twin(tracked, fitted):
    prepare({"d": IRIS}, {"a": LOGISTIC})
    train("a")
    train("a")
    client = mlflow_client(tracked)
    (first,) = runs_named(client, "a")
    prepare({"e": IRIS}, dict.fromkeys(["b", "twin"], LOGISTIC | {"dataset": "e"}))
    train("b")
    train("twin")
    (renamed,), (twin,) = runs_named(client, "b"), runs_named(client, "twin")
    assert first.info.run_id == renamed.info.run_id != twin.info.run_id
    assert (twin.info.status, twin.data.metrics) == ("FINISHED", first.data.metrics)
    assert len(fitted) == 1


def test_the_key_follows_the_settings_the_seed_and_the_machine(workspace, monkeypatch):
    training = training_of(RUN)
    assert training_of(RUN | {"dataset": "renamed", "seeds": [0, 5]}).key(0, 0) == training.key(0, 0)
    keys = [training.key(0, 0), training.key(1, 0), training.key(0, 1)]
    for change in ({"epochs": 3}, {"optimizer": {"lr": 0.5}}, {"train_share": 0.5}, {"model": {"hidden": [3, 3]}}):
        keys.append(training_of(RUN | change).key(0, 0))
    keys.append(training_of(RUN | {"dataset": "recut"}, IRIS | {"split": {"test": 0.2, "seed": 1}}).key(0, 0))
    for change in ({"threads": 2}, {"device": "cuda"}, {"precision": "bf16"}):
        with monkeypatch.context() as patch:
            patch.setattr(training.estimator, "hardware", training.estimator.hardware._replace(**change))
            keys.append(training.key(0, 0))
    assert len(set(keys)) == len(keys)

    shared = [fit_store.shared_key(training.folds, machine) for machine in ("one processor", "another")]
    for name, value in (("SOURCE_HASH", "edited"), ("_version", lambda library: "99")):
        with monkeypatch.context() as patch:
            patch.setattr(fit_store, name, value)
            shared.append(fit_store.shared_key(training.folds, "one processor"))
    assert len(set(shared)) == len(shared)


def test_the_key_follows_the_groups(workspace):
    rows = pd.DataFrame({"x": np.arange(80) / 7, "y": ["a", "b"] * 40, "shop": np.arange(80) // 4})
    rows.to_csv("t.csv", index=False)
    folds = training_of(LOGISTIC, {"source": "t.csv", "target": "y", "group": "shop"} | ONE_SPLIT).folds
    before = fit_store.shared_key(folds, "")
    folds.store.examples["group"] //= 2
    assert fit_store.shared_key(folds, "") != before


@pytest.mark.parametrize("module", ["networks.example", "elsewhere.example"])
def test_the_key_follows_the_users_code(workspace, monkeypatch, module):
    monkeypatch.syspath_prepend(workspace)
    source = shutil.copytree(ROOT / "networks", workspace / module.partition(".")[0]) / "example.py"
    entry = {"dataset": "d", "recipe": "dense", "model": {"_target_": f"{module}.Residual"}, "accelerator": "cpu"}
    before = training_of(entry).key(0, 0)
    source.write_text(source.read_text() + "# edited\n")
    assert training_of(entry).key(0, 0) != before


def test_the_key_covers_the_source_that_a_fit_imports_and_no_page_or_command():
    graph = grimp.build_graph("steadfit", cache_dir=None)
    harmless = ("errors", "files", "graph", "imports", "installation", "machine", "paths", "models.trained.manifest")
    for name in harmless:
        graph.remove_module(f"steadfit.{name}")
    names = (file.relative_to(paths.PACKAGE.parent).with_suffix("").parts for file in fit_store.source_files())
    covered = {".".join(parts).removesuffix(".__init__") for parts in names}
    imported = graph.find_upstream_modules("steadfit.stages.train.fitting")
    assert {module for module in imported - covered if not graph.find_children(module)} == set()
    assert not [module for module in covered if module.split(".")[1] in ("commands", "report", "tracking")]


def test_a_fit_is_not_stored_if_the_code_was_edited_meanwhile(workspace, monkeypatch):
    monkeypatch.setattr(fit_store, "SOURCE_HASH", "as it was at the start")
    training_of(LOGISTIC).fit(0, 0)
    assert fit_store.stored_files() == []


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def with_a_pickle(whole):
    pickled, result = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([Trap()]))
    with zipfile.ZipFile(io.BytesIO(whole)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            target.writestr(name, pickled.getvalue() if name.endswith(".npy") else source.read(name))
    return result.getvalue()


def test_a_damaged_fit_is_trained_again_and_nothing_is_unpickled(workspace, fitted):
    training = training_of(LOGISTIC)
    arrays = training.fit(0, 0).fitted.arrays
    (path,) = fit_store.stored_files()
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):  # a changed byte is either noticed, or is one that means nothing
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        if fit := fit_store.load(path.stem):
            np.testing.assert_equal(fit.fitted.arrays, arrays)
    for damaged in (b"", whole[: len(whole) // 2], with_a_pickle(whole)):
        path.write_bytes(damaged)
        np.testing.assert_equal(training.fit(0, 0).fitted.arrays, arrays)
    training.fit(0, 0)
    assert len(fitted) == 4 and not Path("unpickled").exists()
    path.rename(path.with_stem("0" * 64))
    assert fit_store.load("0" * 64) is None


def test_a_store_that_cannot_be_written_costs_no_model(workspace, capsys):
    paths.FITS.parent.mkdir()
    paths.FITS.write_text("a file in the folder's place")
    assert "model.json" in trained(LOGISTIC)
    assert "warning: a fit could not be kept" in capsys.readouterr().err


def test_a_full_store_loses_what_was_used_longest_ago_and_clean_empties_it(workspace, monkeypatch, capsys):
    training = training_of(RUN)
    files = [paths.FITS / f"{training.key(seed, 0)}.zip" for seed in range(4)]
    for seed in range(3):
        training.fit(seed, 0)
        os.utime(files[seed], (seed, seed))
    training.fit(0, 0)
    (paths.FITS / "mine.zip").touch()
    monkeypatch.setattr(fit_store, "MAX_BYTES", 3.5 * files[0].stat().st_size)
    trained(RUN | {"seeds": [3]})
    assert [file.exists() for file in files] == [True, False, True, True]
    assert "used longest ago: 1 of 4" in capsys.readouterr().out
    monkeypatch.setattr(fit_store, "MAX_BYTES", 0)
    trained(RUN | {"seeds": [2, 3]})
    assert fit_store.stored_files() == sorted(files[2:])
    clean(dry_run=True)
    assert "build/fits/ (2 files: the store of fits)" in capsys.readouterr().out and files[2].exists()
    clean()
    assert [path.name for path in paths.FITS.iterdir()] == ["mine.zip"]
