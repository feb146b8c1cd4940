"""The projects and MLflow runs that users made with earlier releases. For their models, see test_released_models.py."""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from unittest import mock
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import (
    IRIS,
    RELEASES,
    ROOT,
    Project,
    contents,
    long,
    mlflow_client,
    rebuild_store,
    runs_named,
    write_params,
    write_released_project,
)
from ruamel.yaml import YAML

from steadfit.commands.project.init import init
from steadfit.commands.project.merge import Conflict, merge
from steadfit.commands.project.requirements import installed_wheel, with_this_installation
from steadfit.commands.project.template import (
    FORMAT,
    MAINTAINED,
    current_files,
    read_format,
    released_files,
    require_current_format,
)
from steadfit.commands.project.upgrade import upgrade
from steadfit.errors import UserError
from steadfit.models.trained.served import Served
from steadfit.schema.network import with_current_targets

STOPPED = "error: This project was made by an earlier steadfit. Run `steadfit upgrade` here first.\n"
USERS_STAGE = """
  # Mine.
  publish:
    cmd: cp reports/summary.md published.md
    deps:
      - reports/summary.md
    outs:
      - published.md
"""
ROWS = ROOT / "tests/fixtures/format-1/iris/rows.csv"
SMALL_BLEND = {
    "recipe": "blend",
    "epochs": 5,
    "model": {"hidden": [8], "members": 2},
    "blend": {"boosting": {"rounds": 5}},
}
LOGGED_ANSWERS = """
import sys, mlflow, pandas

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.pyfunc.load_model(f"runs:/{sys.argv[1]}/model").predict(pandas.read_csv(sys.argv[2])).to_csv("logged.csv")
"""
IN_ONE_PROCESS = """
import json, pathlib, sys, projects, steadfit.cli

sys.modules["steadfit.commands.cli"] = steadfit.cli  # where `run_here` looks for the command
for command in json.loads(sys.argv[1]):
    projects.Project(pathlib.Path.cwd()).run_here(*command)
print(steadfit.__file__)
"""


def unpacked(project_format, folder):
    """Unpacks a release from git's history, and returns its src/."""
    commit = RELEASES[project_format].commit
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks commit {commit}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder / "src"


@pytest.fixture
def old_project(request, tmp_path, monkeypatch):
    """The current folder, with the files of a 0.1.0 project, or of the format that the test names."""
    users_files = {"params.yaml": "# mine\n", "networks/example.py": "# mine\n", "conf/recipe/mine.yaml": "epochs: 3\n"}
    write_released_project(tmp_path, getattr(request, "param", 1))
    for name, text in users_files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def load(text):
    return YAML(typ="safe").load(text)


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def edit(path, old, new):
    Path(path).write_text(replaced(Path(path).read_text(encoding="utf-8"), old, new), encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("project_format", range(1, FORMAT))
def test_the_merge_base_is_what_the_release_wrote(project_format, tmp_path, tmp_path_factory):
    release = unpacked(project_format, tmp_path_factory.mktemp("release"))
    Project(tmp_path).run(sys.executable, release, "init", ".")
    written = {name: data.decode() for name, data in contents(tmp_path).items()}
    others = (".git/", "networks/", "params.yaml", "requirements.txt")
    maintained = {name: text for name, text in written.items() if not name.startswith(others)}
    assert released_files(project_format) == maintained


@pytest.mark.parametrize("old_project", RELEASES, indirect=True)
def test_an_unedited_project_becomes_a_new_one_and_keeps_the_users_files(old_project, tmp_path_factory):
    before = contents(old_project)
    upgrade()
    fresh = tmp_path_factory.mktemp("fresh")
    init(fresh)
    users_files = ("params.yaml", "networks/example.py", "conf/recipe/mine.yaml")
    after = contents(old_project)
    for name in [*current_files(*MAINTAINED), "requirements.txt", installed_wheel().path]:
        assert after[name] == (fresh / name).read_bytes(), name
    assert [after[name] for name in users_files] == [before[name] for name in users_files]
    assert read_format() == FORMAT
    upgrade()
    assert contents(old_project) == after


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_likeliest_edits_are_kept_with_their_comments(old_project, line_end):
    edits = [
        ("dvc.yaml", "      - networks\n", "      - networks\n      - notes.md # read by my network\n"),
        ("conf/dataset.yaml", "val: 0.15", "val: 0.1"),
        ("conf/run.yaml", "batch_size: 64\n", "# Mine.\nbatch_size: 32\n"),
        ("conf/recipe/dense.yaml", "lr: 0.003", "lr: 0.01"),
        (".gitignore", "/mlruns/\n", "/mlruns/\n/photos/\n"),
        (".dvc/config", "[core]\n", "[core]\n    remote = shared\n"),
    ]
    additions = {"dvc.yaml": USERS_STAGE, ".dvc/config": "['remote \"shared\"']\n    url = /mnt/team\n"}
    old, expected = released_files(1), current_files(*MAINTAINED)
    for name, *change in edits:
        Path(name).write_text(replaced(old[name], *change) + additions.get(name, ""), newline=line_end)
    Path("conf/recipe/iris-8.yaml").unlink()
    upgrade()
    for name, *change in edits:
        text = replaced(expected[name], *change) + additions.get(name, "")
        assert Path(name).read_bytes().decode() == text.replace("\n", line_end), name
    assert not Path("conf/recipe/iris-8.yaml").exists()


@pytest.mark.parametrize("old_project", [2], indirect=True)
@pytest.mark.parametrize("model", ["logistic", "forest", "boosting"])
def test_an_edit_beside_a_models_target_is_kept(old_project, model):
    name = f"conf/model/{model}.yaml"
    line = re.search(r"_target_: .*\n(.*\n)", Path(name).read_text())[1]
    mine = f"{line.split(':')[0]}: 7 # mine\n"
    edit(name, line, mine)
    upgrade()
    assert Path(name).read_text() == replaced(current_files(name)[name], line, mine)


def test_a_stage_added_by_dvc_which_indents_the_whole_file_anew_is_kept(old_project):
    from dvc.utils.serialize import modify_yaml

    with modify_yaml("dvc.yaml") as pipeline:
        pipeline["stages"]["publish"] = {"cmd": "echo"}
    assert "\n    - conf\n" in Path("dvc.yaml").read_text()
    upgrade()
    expected = load(current_files("dvc.yaml")["dvc.yaml"])["stages"] | {"publish": {"cmd": "echo"}}
    assert load(Path("dvc.yaml"))["stages"] == expected


def test_a_conflict_leaves_the_file_and_puts_the_new_one_beside_it(old_project):
    edit("dvc.yaml", "- models/${key}\n", "- models/${key}:\n            cache: false\n")
    mine = Path("dvc.yaml").read_bytes()
    with pytest.raises(UserError, match=r"both changed stages\.train\.do\.outs\.models/\$\{key}\. .* dvc\.yaml\.new"):
        upgrade()
    assert Path("dvc.yaml").read_bytes() == mine
    assert Path("dvc.yaml.new").read_text() == current_files("dvc.yaml")["dvc.yaml"]

    edit("dvc.yaml.new", "stages:", "# Half done.\nstages:")
    before = contents(old_project)
    with pytest.raises(UserError, match=r"Not merged yet: dvc\.yaml\.new"):
        upgrade()
    assert contents(old_project) == before

    Path("dvc.yaml.new").replace("dvc.yaml")
    upgrade()
    require_current_format()


def test_a_new_template_file_is_added_but_never_over_one_of_the_users(old_project, monkeypatch):
    added = {"conf/recipe/new.yaml": "epochs: 1\n", "conf/recipe/mine.yaml": "steps: 1\n", ".patterns": "*.a\n*.b\n"}
    monkeypatch.setattr("steadfit.commands.project.upgrade.current_files", lambda *names: current_files(*names) | added)
    Path(".patterns").write_text("*.b\n*.c")
    with pytest.raises(UserError, match=r"mine\.yaml is unchanged, because steadfit now has a file of the same name"):
        upgrade()
    assert [Path(name).read_text() for name in added] == ["epochs: 1\n", "epochs: 3\n", "*.a\n*.b\n*.c\n"]


@pytest.mark.parametrize(
    ("name", "base", "user", "new", "reason"),
    [
        ("a.yaml", "a: 1\nb: 1\n", "b: 1\n", "a: 2\nb: 1\n", "both changed a"),
        ("a.yaml", "a: [1]\n", "a: [1, 2]\n", "a: [1, 3]\n", "both changed a"),
        ("a.yaml", "a: 1\n", "a: [\n", "a: 2\n", "cannot be read"),
        ("a.yaml", "a: {b: 1}\n", "a:\n  b: 2\n", "a: {b: 1, c: 1}\n", "rearranged"),
        (".dvc/config", "[core]\n  a = 1\n", "[core]\n  a = 2\n", "[core]\n  a = 3\n", "both changed core.a"),
    ],
)
def test_what_cannot_be_merged_is_named(name, base, user, new, reason):
    with pytest.raises(Conflict, match=reason):
        merge(name, base, user, new)


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 2)] * 3), min_size=1, max_size=6))
def test_each_key_gets_the_value_of_the_side_that_changed_it(rows):
    """A row holds one key's value in the base, the user's file and the new one. None leaves the key out."""

    def text(values):
        return "name: a\n" + "".join(f"k{key}: {value}\n" for key, value in enumerate(values) if value is not None)

    texts = [text(values) for values in zip(*rows, strict=True)]
    if any(len(set(row)) == 3 for row in rows):
        with pytest.raises(Conflict, match="both changed"):
            merge("a.yaml", *texts)
    else:
        expected = text(new if user == base else user for base, user, new in rows)
        assert load(merge("a.yaml", *texts)) == load(expected)


def test_the_users_lines_of_the_requirements_stay_and_replace_a_pin(old_project):
    path = Path("requirements.txt")
    above, below = "--prefer-binary\nsteadfit-plugin==1\n", "# For my notebook.\nseaborn\nRuamel.YAML<1\n"
    steadfit = 'steadfit[dev,tune] @ git+https://kim:secret@example.org/s@3c08e6e ; os_name != "java"  # mine\n'
    path.write_text(f"# steadfit 0.1.0\n{above}{steadfit}{below}")
    upgrade()
    expected = replaced(with_this_installation(), "[export,", "[dev,export,")
    expected = replaced(expected, "tune]\n", 'tune] ; os_name != "java"  # mine\n')
    expected = replaced(expected, f"ruamel-yaml=={version('ruamel.yaml')}  # pinned by steadfit\n", "")
    assert path.read_text() == above + expected + below
    upgrade()
    assert path.read_text() == above + expected + below


def test_the_wheel_and_the_pins_of_another_installation_are_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init(Path())
    wheel = installed_wheel()
    Path("vendor/mine.whl").touch()
    before = contents(tmp_path)
    for earlier in (wheel.path, "vendor/steadfit-0.3.9-py3-none-any.whl"):  # other source, and then another release
        Path(wheel.path).rename(earlier).write_bytes(b"earlier")
        edit("requirements.txt", wheel.path, earlier)
        edit("requirements.txt", wheel.source_hash, "0123456789ab")
        edit("requirements.txt", f"\nnumpy=={np.__version__}", "\ngone==1  # pinned by steadfit\nnumpy==1.0")
        upgrade()
        assert contents(tmp_path) == before


def test_a_project_that_installs_steadfit_in_another_way_gets_no_wheel_and_no_pins(old_project):
    Path("requirements.txt").write_text("# steadfit 0.1.0\n-e ../steadfit\n")
    upgrade()
    version_line = with_this_installation().splitlines()[0]
    assert Path("requirements.txt").read_text() == f"{version_line}\n-e ../steadfit\n"
    assert not Path("vendor").exists()


@pytest.mark.parametrize("old_project", [3], indirect=True)
def test_moved_targets_are_rewritten_in_the_users_files_and_beside_their_edits(old_project):
    params = (
        "datasets:\r\n  iris: {{source: conf/source/iris.yaml}}\r\n"
        "runs:\r\n  a: # steadfit.models.densely.Mine stays\r\n"
        "    dataset: iris\r\n    recipe: dense\r\n    schedule: {{_target_: '{}.constant'}} # mine\r\n"
    )
    Path("params.yaml").write_bytes(params.format("steadfit.train.schedules").encode())
    target = "_target_: steadfit.models.dense.Dense\n"
    edit("conf/model/dense.yaml", target, f"{target}# Mine.\n")
    edit("conf/model/dense.yaml", "batch_norm: false", "batch_norm: true")
    shutil.copy("conf/model/dense.yaml", "conf/model/copied.yaml")
    mine = Path("conf/model/copied.yaml").read_text()

    upgrade()
    assert Path("params.yaml").read_bytes().decode() == params.format("steadfit.networks.schedules")
    expected = replaced(mine, "steadfit.models.dense.", "steadfit.networks.dense.")
    assert Path("conf/model/copied.yaml").read_text() == Path("conf/model/dense.yaml").read_text() == expected
    Project(old_project).run_here("steadfit", "configure")


@pytest.mark.parametrize("old_project", RELEASES, indirect=True)
def test_every_target_that_a_user_may_have_copied_from_a_release_can_be_imported(old_project):
    shutil.copytree("conf/model", "conf/copies")
    for group in ("loss", "optimizer", "schedule"):
        shutil.copytree(f"conf/{group}", "conf/copies", dirs_exist_ok=True)
    if read_format() == 2:  # the changelog of 0.3.0 asks the user to edit their copies of these
        for name in ("logistic", "forest", "boosting"):
            Path(f"conf/copies/{name}.yaml").unlink()
    upgrade()
    targets = {load(path)["_target_"] for path in Path("conf/copies").glob("*.yaml")}
    assert all(callable(pkgutil.resolve_name(target)) for target in targets) and len(targets) > 10


def test_a_failed_write_empties_no_file_and_the_next_upgrade_ends_the_work(old_project, monkeypatch):
    def disk_full(path, *arguments, **options):
        path.open("w").close()
        raise OSError("No space left on device")

    before = contents(old_project)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_text", disk_full)
        patch.setattr(Path, "write_bytes", disk_full)
        upgrade()
    assert contents(old_project) == before
    link, real = Path("requirements.txt"), Path("shared.txt")
    link.rename(real).chmod(0o600)
    link.symlink_to(real)
    upgrade()
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600 and real.read_text() == with_this_installation()


@pytest.mark.parametrize("old_project", [2], indirect=True)
def test_a_project_of_format_2_keeps_its_edits_and_notes_and_stops_committing_data(old_project, capsys):
    from dvc.repo import Repo

    Path("dvc.yaml").write_text(Path("dvc.yaml").read_text() + USERS_STAGE)
    Path(".gitignore").write_text(Path(".gitignore").read_text() + "/mine/\n")
    datasets = {name: {"source": f"{name}.txt", "target": "y"} for name in ("old", "new")}
    write_params(old_project, datasets, {"a": {"dataset": "old", "recipe": "dense"}})
    Path("old.txt").touch()
    project = Project.in_git(old_project)
    for name in ("new.txt", "reports/datasets/old/index.html", "reports/datasets/NOTES"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
        os.utime(name, (0, 0))
    with Repo() as repo:  # as DVC notes each output that it has written
        repo.state.save_link(str(old_project / "reports/datasets"), repo.fs)

    upgrade()
    assert re.findall(r"git rm -r --cached (.*)", capsys.readouterr().out) == ["old.txt"]
    assert project.run("git", "check-ignore", "new.txt", "mine/a").split() == ["new.txt", "mine/a"]
    assert Path("dvc.yaml").read_text() == current_files("dvc.yaml")["dvc.yaml"] + USERS_STAGE
    with Repo() as repo:
        repo.checkout(force=True, allow_missing=True)
    assert Path("reports/datasets/NOTES").exists()


def test_a_checkout_is_left_to_git_but_for_moved_targets(old_project):
    edit("dvc.yaml", "cmd: steadfit ", "cmd: python src ")
    before = contents(old_project)
    with pytest.raises(UserError, match="git pull"):
        upgrade()
    assert contents(old_project) == before
    shutil.copy(ROOT / "dvc.yaml", old_project)
    upgrade()
    moved = {name: with_current_targets(data.decode()).encode() for name, data in before.items()}
    assert contents(old_project) == moved | {"dvc.yaml": (ROOT / "dvc.yaml").read_bytes()}


@pytest.mark.parametrize("call", [require_current_format, upgrade])
def test_a_newer_project_asks_for_a_newer_steadfit(old_project, call):
    edit("dvc.yaml", "  configure:\n", f"  configure:\n    meta: {{project_format: {FORMAT + 1}}}\n")
    with pytest.raises(UserError, match="Upgrade steadfit"):
        call()


@pytest.mark.parametrize("pipeline", [None, "", "stages: {other: {cmd: echo}}"])
def test_a_folder_with_no_steadfit_pipeline_stops_nothing_and_is_not_upgraded(tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(tmp_path)
    if pipeline is not None:
        Path("dvc.yaml").write_text(pipeline)
    require_current_format()
    with pytest.raises(UserError, match="no steadfit project here"):
        upgrade()


@pytest.mark.slow
def test_each_command_that_needs_the_pipeline_stops_with_one_line(old_project):
    before = contents(old_project)
    alone, named = ("check", "scores", "configure", "compare"), ("tune", "download", "preprocess", "train", "evaluate")
    for command in [*alone, *(f"{name} iris" for name in named)]:
        assert Project(old_project).run(sys.executable, ROOT / "src", *command.split(), fails=True) == STOPPED
    assert contents(old_project) == before


def mlflow_records(client):
    """Returns all that the store holds about each run and each logged model, by its id."""

    def files(uri):
        folder = Path(url2pathname(urlparse(uri).path))
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    records = {}
    for run in client.search_runs(experiments):
        curves = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        records[run.info.run_id] = (run.to_dictionary(), curves, files(run.info.artifact_uri))
    for model in client.search_logged_models(experiments):
        records[model.model_id] = (model.to_dictionary(), files(model.artifact_location))
    return records


def answers_of_logged(folder, run):
    """Loads the run's MLflow model in this process, where today's steadfit has to stand in for the model's copy."""
    import mlflow

    with mock.patch.object(sys, "path", [*sys.path]):  # MLflow adds the model's code to it
        with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=f"sqlite:///{folder / 'mlflow.db'}"):
            model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
        assert isinstance(model._model_impl, Served)
        return model.predict(pd.read_csv(ROWS))


def made_by_release(project_format, folder, run, empty_store):
    """Returns a project in which the release itself has trained `run` and answered ROWS into old.csv."""
    for name in ("release", "project"):
        (folder / name).mkdir()
    release, project = unpacked(project_format, folder / "release"), Project(folder / "project")
    project.run(sys.executable, release, "init", ".")
    write_released_project(project.folder, project_format)  # `init` has pinned the installed version, not the release's
    write_params(project.folder, {"iris": IRIS}, {"mine": run})
    shutil.copy(empty_store, project.folder)
    commands = [["dvc", "repro"], ["steadfit", "predict", "mine", str(ROWS), "--out", "old.csv"]]
    if project_format >= 3:
        commands.append(["steadfit", "promote", "mine"])
    path = os.pathsep.join([str(release), str(ROOT / "tests")])
    imported = project.run(sys.executable, "-c", IN_ONE_PROCESS, json.dumps(commands), PYTHONPATH=path)
    assert str(release / "steadfit") in imported
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project_format", "run"),
    [
        long(1, {"recipe": "dense", "epochs": 5, "min_steps": None}, id="0.1.0-dense"),
        long(2, SMALL_BLEND, id="0.2.0-blend"),
        long(3, SMALL_BLEND, id="0.3.0-blend"),
        pytest.param(3, {"recipe": "forest"}, id="0.3.0-forest"),  # which spares the release its import of torch
    ],
)
def test_a_project_that_a_release_made_and_trained_upgrades_with_its_mlflow_runs_whole(
    project_format, run, tmp_path, monkeypatch, command, empty_store
):
    run = run | {"dataset": "iris", "seeds": [0]}
    has_network = run["recipe"] != "forest"
    project = made_by_release(project_format, tmp_path, run, empty_store)
    monkeypatch.chdir(project.folder)
    client = project.mlflow()
    params = Path("params.yaml").read_bytes()
    records = mlflow_records(client)
    (parent,) = runs_named(client, "mine")
    assert len(client.search_runs([parent.info.experiment_id])) == 2  # with its seed's
    assert "test_accuracy" in parent.data.metrics

    if project_format >= 3:  # the networks have moved since, and nothing else has changed
        with chdir(shutil.copytree(project.folder, tmp_path / "unedited")):
            command("upgrade")
            assert "older" not in command("predict", "mine", ROWS)

    edit("conf/run.yaml", "precision: auto", "precision: float32")
    if project_format >= 3:  # so that the model is another one than the champion
        edit("conf/model/forest.yaml", "trees: 200", "trees: 20")
    edit("dvc.yaml", "\n  compare:\n", f"{USERS_STAGE}\n  compare:\n")
    notes = Path("models/mine/notes.txt")
    notes.write_text("mine")
    command("sync")
    assert mlflow_records(client) == records
    assert STOPPED in project.run_here("dvc", "repro", fails=True)

    command("upgrade")
    command("sync")
    assert mlflow_records(client) == records

    # A colleague has the release's files, but not its store.
    clone = shutil.copytree(project.folder, tmp_path / "clone", ignore=shutil.ignore_patterns("mlruns", "mlflow.db*"))
    shutil.copy(empty_store, clone)
    with chdir(clone):
        command("sync")
    (rebuilt,) = runs_named(mlflow_client(clone), "mine")
    assert rebuilt.data.metrics["test_accuracy"] == parent.data.metrics["test_accuracy"]

    stages = "compare configure download@iris evaluate@mine preprocess@iris publish train@mine"
    assert project.repro_here() == (stages.split(), [])
    assert project.stale() == []
    project.run_here("dvc", "plots", "show")
    assert '"run": "mine"' in Path("dvc_plots/index.html").read_text(encoding="utf-8")
    assert Path("params.yaml").read_bytes() == params
    assert notes.read_text() == "mine"
    setting, values = ("precision", ["float32", "auto"]) if has_network else ("model.trees", ["20", "200"])
    assert [logged.data.params[setting] for logged in runs_named(client, "mine")] == values
    assert len(client.search_runs([parent.info.experiment_id])) == 4
    after = mlflow_records(client)
    assert {key: after[key] for key in records} == records
    command("sync")
    assert mlflow_records(client) == after

    expected = pd.read_csv("old.csv")
    logged_answers = []
    for folder, record in ((project.folder, parent), (clone, rebuilt)):
        logged_answers.append(answers_of_logged(folder, record))
        if has_network:  # a long case. In a new process, each model answers with the copy of steadfit that it brings.
            Project(folder).run(sys.executable, "-c", LOGGED_ANSWERS, record.info.run_id, ROWS)
            logged_answers.append(pd.read_csv(folder / "logged.csv"))
    for answers in logged_answers:
        assert list(answers["predicted"]) == list(expected["predicted"])
        np.testing.assert_allclose(answers["confidence"], expected["confidence"], atol=1e-5)

    if project_format >= 3:  # its champion answers, is compared with, and comes back in a rebuilt store
        command("predict", "iris@champion", ROWS, "--out", "champion.csv")
        pd.testing.assert_frame_equal(pd.read_csv("champion.csv"), expected)
        rebuild_store(empty_store)
        command("sync")
        assert mlflow_client(Path()).get_model_version_by_alias("iris", "champion").tags["run"] == "mine"
        assert "On 30 examples" in command("promote", "mine", "--margin", "0.5")
