"""Nothing stale or damaged passes as current."""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from projects import IRIS, ONE_SPLIT, ROOT, Project, prepare, write_params

from steadfit import paths
from steadfit.commands import cli
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.predictor import Predictor
from steadfit.stages.configure.stage import resolve
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.guard import running
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train

RUN = {"dataset": "d", "recipe": "dense", "seeds": [0], "epochs": 1, "accelerator": "cpu"}
TABLE = {"source": "table.csv", "target": "y"} | ONE_SPLIT


def write_table(path, rows=40):
    Path(path).write_text("x,y\n" + "".join(f"{row + 0.5},{'ab'[row % 2]}\n" for row in range(rows)))


@pytest.fixture
def steadfit(monkeypatch, capsys):
    """Runs a command in this process, and gives its output and its error, if any."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["steadfit", *arguments])
        monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
        try:
            cli.main()
        except SystemExit as stop:
            return "".join(capsys.readouterr()) + str(stop.code)
        return "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("finished")
    with chdir(folder):
        shutil.copytree(ROOT / "conf", "conf")
        shutil.copy(empty_store, ".")
        write_table("table.csv")
        write_params(Path(), {"d": TABLE}, {"a": RUN})
        with running("configure", None):
            prepare({"d": TABLE}, {"a": RUN})
        train("a")
        evaluate("a")
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))


EDITS = {
    "table.csv has changed": lambda: write_table("table.csv", 41),
    "epochs has changed": lambda: write_params(Path(), {"d": TABLE}, {"a": RUN | {"epochs": 2}}),
    "settings of the dataset d": lambda: write_params(Path(), {"d": TABLE | {"split": {"seed": 1}}}, {"a": RUN}),
    "model.batch_norm has changed": lambda: Path("conf/model/dense.yaml").write_text(
        (ROOT / "conf/model/dense.yaml").read_text().replace("batch_norm: false", "batch_norm: true")
    ),
}


@pytest.mark.parametrize("cause", EDITS)
def test_a_model_is_called_older_after_an_edit_and_still_answers(project, steadfit, cause):
    write_table("table.csv")  # saved again, but the same
    assert "warning" not in steadfit("scores") + steadfit("predict", "a", "table.csv")
    EDITS[cause]()
    for command, answer in ((["scores"], "leader"), (["predict", "a", "table.csv"], "row 41")):
        output = steadfit(*command)
        assert "the model a is older than the project" in output and cause in output and answer in output


def test_export_and_serve_warn_too_and_tune_refuses(project, steadfit):
    write_table("table.csv", 41)
    assert "is older than the project" in steadfit("export", "a", "--out", "table.csv")
    assert "is older than the project" in steadfit("serve", "a", "--port", "99999")
    assert "error: The data is not ready: table.csv has changed" in steadfit("tune", "a")


def test_a_failed_run_is_named_with_its_cause_and_hides_no_other(project, steadfit):
    write_params(Path(), {"d": TABLE}, {"wild": RUN | {"optimizer": {"lr": 1e6}, "epochs": 9}, "a": RUN})
    steadfit("configure")
    assert "diverged" in steadfit("train", "wild")
    output = steadfit("scores")
    assert "leader" in output and "error: Not every run has a score.\n  wild: `train@wild` failed: " in output
    assert "diverged with seed 0" in Path("reports/index.html").read_text("utf-8")
    write_table("table.csv", 41)
    assert "leader" in steadfit("scores")
    assert "a has no score.** Its model is older" in Path("reports/summary.md").read_text("utf-8")


@pytest.mark.parametrize("damage", [lambda text: text[:200], lambda text: "[]", lambda text: text.replace("fits", "x")])
def test_a_damaged_description_is_named(project, steadfit, damage):
    path = Path("models/a/model.json")
    path.write_text(damage(path.read_text()))
    assert f"error: {path} is damaged" in steadfit("predict", "a", "table.csv")


@pytest.mark.parametrize("target", ["os.mkdir", "os:mkdir", "unittest.__main__.main", "this.x", "torch.nn.Linear"])
def test_a_saved_model_calls_nothing_but_a_network(project, target):
    path = Path("models/a/model.json")
    manifest = json.loads(path.read_bytes())
    manifest["model"] |= {"target": target, "arguments": {"_args_": ["called"]}}
    path.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"not a subclass|would run its code|cannot be built"):
        Predictor(path.parent)
    assert not Path("called").exists() and "this" not in sys.modules


def test_a_stage_fails_if_its_source_is_saved_and_restored_while_it_runs(workspace):
    write_table("table.csv")
    prepare({"d": TABLE}, {"a": RUN})
    with (
        pytest.raises(UserError, match=r"table\.csv changed while `preprocess` was running"),
        running("preprocess", "d"),
    ):
        write_table("table.csv", 41)
        write_table("table.csv")


@pytest.mark.parametrize(
    ("stage", "file"), [("configure", "params.yaml"), ("train", "src/steadfit/stages/train/fitting.py")]
)
def test_a_stage_fails_if_its_settings_or_code_change_while_it_runs(workspace, stage, file):
    shutil.copy(ROOT / "dvc.yaml", ".")
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    with pytest.raises(UserError, match=f"changed while `{stage}` was running"), running(stage, "a"):
        Path(file).write_text("edited: true")


def test_a_users_network_is_followed_or_refused(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    network = shutil.copytree(ROOT / "networks", workspace / "networks") / "example.py"
    prepare({"d": IRIS}, {"a": RUN | {"model": {"_target_": "networks.example.Residual"}}})
    settings = resolve()[paths.run_config("a")]
    Path("helpers.py").touch()
    network.write_text(network.read_text() + "import helpers\n")
    with pytest.raises(UserError, match="its code has changed since the settings were read"):
        fitting.prepare(settings, Store(paths.PROCESSED / "d"))
    with pytest.raises(UserError, match=r"runs\.a\.model: .* imports helpers\.py.* Move it into networks/"):
        resolve()


@pytest.mark.slow
def test_an_edit_just_as_a_stage_ends_is_caught_up_with(tmp_path):
    """The edit comes after steadfit has ended and before DVC hashes, so DVC records it as dealt with."""
    write_table(tmp_path / "table.csv")
    project = Project.create(tmp_path, {"d": TABLE}, {"a": RUN})
    pipeline = (tmp_path / "dvc.yaml").read_text()
    for command in ("configure", "download ${key}"):
        name = command.split()[0]
        pipeline = pipeline.replace(
            f"src {command}\n", f"src {command} && cp -r after-{name}/. . && rm -f after-{name}/*\n"
        )
        (tmp_path / f"after-{name}").mkdir()
    (tmp_path / "dvc.yaml").write_text(pipeline)
    write_params(tmp_path / "after-configure", {"d": TABLE | {"split": {"test": 10}}}, {"a": RUN})
    write_table(tmp_path / "after-download/table.csv", 50)

    output = project.run_here("dvc", "repro", "preprocess", fails=True)
    assert "the settings have changed since they were read" in output
    assert "table.csv has changed since its files were listed" in output
    assert project.repro_here("preprocess")[0] == ["configure", "download@d", "preprocess@d"]
    store = Store(tmp_path / paths.PROCESSED / "d")
    assert (len(store.y), len(store.rows("test"))) == (50, 10)
    assert project.repro_here("preprocess") == ([], [])
