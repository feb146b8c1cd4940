import os
import re
import shutil
import signal
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import remembered
from hypothesis import settings
from projects import ROOT, call_steadfit, training_alone

from steadfit.imports import without_garbage_collection

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=50)  # for `make long`
settings.load_profile("seeded")

LONGEST = ["checks", "pipeline", "upgrade", "text", "encoder", "promote", "backbones", "table_columns", "pages"]
LONGEST += ["training_loop", "numbers", "fit", "released_models", "folds", "use", "train", "interruption", "installed"]
# Under STEADFIT_TEST_NO_SKIPS, which CI sets, a skip fails unless its reason names hardware or a platform.
CANNOT_BE_INSTALLED = re.compile(r"GPU|CUDA|oneDNN|Linux|Windows|macOS|other systems|elsewhere|/dev/full|sparse files")

# The tests run side by side, and must never reach the user's own tracking server or mirror.
os.environ.update(OMP_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["STEADFIT_RETRAIN"] = "1"  # so that a test which trains twice compares two real trainings
for name in ("MLFLOW_TRACKING_URI", "STEADFIT_MIRROR", "DVC_ROOT", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
for name in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL"):  # a test's `make` is a user's, and no part of `make test`
    os.environ.pop(name, None)
# A shell's background job ignores Ctrl-C, and the commands that the tests stop would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with without_garbage_collection():  # as the command does for its imports
        return (yield)


def pytest_collection_finish():
    import dvc  # noqa: F401  Its log goes to the stream of that moment, which must not be one test's.

    if torch := sys.modules.get("torch"):
        # Autograd counts the devices once. After an export it would count a fake one, and then refuse forked workers.
        torch.ones(1, requires_grad=True).backward()
    if "steadfit.commands.export.export" in sys.modules:
        remembered.remember_onnx_operators()
    remembered.remember_recipes()
    remembered.remember_thread_pools()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST
    )  # first, so that both workers end together
    for item in items:
        trains = {"empty_store", "untracked"} & {*item.fixturenames}
        if trains or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


def _fail_needless_skip(report):
    if report.skipped and os.environ.get("STEADFIT_TEST_NO_SKIPS") and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not CANNOT_BE_INSTALLED.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}. STEADFIT_TEST_NO_SKIPS makes that a failure."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_needless_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():  # a whole file may skip
    return _fail_needless_skip((yield))


@pytest.fixture(autouse=True)
def _as_before_training():
    """Training may hide the GPU from its process, and turns off denormal numbers, which hypothesis needs."""
    cards = os.environ.get("CUDA_VISIBLE_DEVICES")
    yield
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update({} if cards is None else {"CUDA_VISIBLE_DEVICES": cards})
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session", autouse=True)
def _at_most_two_cores():
    """The cores decide which folds train at once. joblib, which counts them, takes this as a limit."""
    os.environ["LOKY_MAX_CPU_COUNT"] = "2"


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    os.environ["STEADFIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def test_data():
    """The folder of real datasets."""
    if not os.environ.get("STEADFIT_TEST_DATA"):
        pytest.skip("STEADFIT_TEST_DATA does not name the folder of real datasets")
    return Path(os.environ["STEADFIT_TEST_DATA"]).resolve()


@pytest.fixture
def tmp_path(tmp_path, request):
    """Emptied once its test has passed. That is quick before the files reach the disk, and slow in a later run.

    The folder stays, or another test would get its path, for which MLflow still holds a store open.
    """
    failures = request.session.testsfailed
    yield tmp_path
    if request.session.testsfailed == failures:
        shutil.rmtree(tmp_path, ignore_errors=True)
        tmp_path.mkdir(exist_ok=True)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The current folder, with a copy of conf/."""
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEADFIT_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def command(capsys):
    """Runs a `steadfit` command in this process, which spares the imports. Gives what it printed."""

    def run(*arguments):
        capsys.readouterr()
        call_steadfit(*arguments)
        return "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to create its database, so most tests start from a copy of this one."""
    from mlflow import MlflowClient
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "connect")
    def never_wait_for_the_disk(connection, _):
        with suppress(sqlite3.Error):  # MLflow is the one to find a store damaged
            connection.execute("PRAGMA synchronous = OFF")

    remembered.remember_mlflows_schema()
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}")
    return path


@pytest.fixture
def tracked(workspace, empty_store):
    """A workspace with an MLflow store."""
    shutil.copy(empty_store, workspace)
    return workspace


@pytest.fixture
def untracked(workspace):
    """A workspace for a test that trains, and looks neither at MLflow nor at the learning curve."""
    with training_alone():
        yield workspace


@pytest.fixture
def fitted(monkeypatch):
    """The seed and fold of each fit that is really trained, with the store of fits in use."""
    from steadfit.models import fit_store
    from steadfit.stages.train import fitting

    monkeypatch.delenv(fit_store.RETRAIN, raising=False)
    jobs, fit = [], fitting.fit

    def counted(estimator, folds, seed, fold, monitor):
        jobs.append((seed, fold))
        return fit(estimator, folds, seed, fold, monitor)

    monkeypatch.setattr(fitting, "fit", counted)
    return jobs


@pytest.fixture
def untimed(monkeypatch):
    """`evaluate` does not time the model, which passes some examples through it again."""
    from steadfit.schema.model import AnswerTimes

    times = AnswerTimes(one_ms=1, thousand_ms=10)
    monkeypatch.setattr("steadfit.stages.evaluate.stage.answer_times", lambda *_: times)
