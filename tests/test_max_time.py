"""`max_time`, on a made-up clock that the fits advance, so that no test depends on this machine's speed."""

import re
import sys
import time
from types import SimpleNamespace

import pytest
from projects import IRIS
from ruamel.yaml import YAML
from test_train import configured

from steadfit import paths
from steadfit.commands.staleness import Project
from steadfit.errors import UserError
from steadfit.models import fit_store
from steadfit.models.trained.loader import read_manifest
from steadfit.schema.run import seconds_in
from steadfit.stages.train import fitting, stage, time_limit
from steadfit.stages.train.stage import train

FOLDED = IRIS | {"split": {"folds": 2}}


@pytest.fixture
def clock(untracked, monkeypatch):
    """Each fit takes `fixed` seconds, one more for each step, and half of one for each tree or round."""
    clock, fit = SimpleNamespace(now=0.0, fixed=5, fits=0), fitting.fit

    def timed_fit(estimator, folds, seed, number, monitor):
        record, fitted = fit(estimator, folds, seed, number, monitor)
        specs = estimator.spec.members or [estimator.spec]
        trees = sum(spec.arguments.get(key, 0) for spec in specs for key in ("trees", "rounds"))
        clock.now += clock.fixed + record.history[-1].step + trees / 2
        clock.fits += 1
        return record, fitted

    monkeypatch.setattr(fitting, "fit", timed_fit)
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(stage, "import_mlflow", lambda: None)
    return clock


@pytest.mark.parametrize(
    ("entry", "keys"),
    [
        ({"epochs": 10**6, "batch_size": 8}, ["steps"]),
        ({"recipe": "blend"}, ["steps", "blend.boosting.rounds", "blend.forest.trees"]),
        ({"recipe": "forest", "model": {"trees": 5000}}, ["model.trees"]),
    ],
)
def test_a_run_ends_in_time_and_its_line_repeats_it_exactly(clock, capsys, entry, keys):
    entry = entry | {"seeds": [0, 1]} | ({"accelerator": None} if entry.get("recipe") == "forest" else {})
    configured(FOLDED, **entry, max_time="6m")
    train("a")
    assert 0.8 * 360 < clock.now < 1.2 * 360
    manifest = read_manifest(paths.MODELS / "a")
    assert sorted(manifest.budget) == sorted(keys) and Project().run_change("a") is None
    assert {fit.history[-1].step for fit in manifest.fits} == {manifest.budget.get("steps", 1)}
    for samples in filter(None, (fit.layer_samples for fit in manifest.fits)):
        assert samples[-1].learning_rate < 0.05 * manifest.settings["optimizer"]["lr"]  # the schedule has ended

    line = YAML(typ="safe").load("{" + re.search(r"by:  (.+)", capsys.readouterr().out)[1] + "}")
    configured(FOLDED, **{key: value for key, value in entry.items() if key != "epochs"} | line)
    train("a")
    assert read_manifest(paths.MODELS / "a").weights_hash == manifest.weights_hash


def test_a_run_that_has_time_for_its_budget_is_unchanged(clock):
    configured(IRIS, steps=20)
    train("a")
    whole = read_manifest(paths.MODELS / "a")
    configured(IRIS, steps=20, max_time="1h")
    train("a")
    limited = read_manifest(paths.MODELS / "a")
    assert (limited.weights_hash, limited.budget) == (whole.weights_hash, {})


def test_a_second_start_keeps_the_budget_so_that_finished_fits_count(clock, monkeypatch):
    monkeypatch.delenv(fit_store.RETRAIN)
    monkeypatch.setattr(stage, "log_run", lambda run: None)
    configured(IRIS, epochs=999, max_time="1m")
    train("a")
    fits = clock.fits
    train("a")
    assert clock.fits == fits


def test_a_limit_that_no_training_can_meet_is_refused(clock):
    clock.fixed = 50
    configured(IRIS, seeds=[0, 1, 2], max_time="1m")
    with pytest.raises(UserError, match=r"runs\.a\.max_time is 1m, but .* takes about 2\d\d s"):
        train("a")
    assert clock.fits == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no alarm")
def test_a_model_with_no_budget_to_cut_is_stopped_when_the_time_is_up(untracked, monkeypatch):
    monkeypatch.setattr(stage, "import_mlflow", lambda: None)
    monkeypatch.setattr(fitting, "fit", lambda *_: time.sleep(600))
    configured(IRIS, recipe="logistic", accelerator=None, max_time="0.5s")
    with pytest.raises(UserError, match=r"max_time is 0\.5s, which is too short"):
        train("a")


def test_times_as_people_write_them():
    assert [*map(seconds_in, ["90s", "10m", "2h", "1h30m", "1.5 Hours", "5 min"])] == [90, 600, 7200, 5400, 5400, 300]
    for wrong in ("10", "m", "0s", "-5m", "5ms", "1,5h", "soon"):
        with pytest.raises(ValueError, match="with its unit"):
            seconds_in(wrong)
