"""What `make` and CI do around the pipeline and the tests, with stand-ins for the installers and for DVC."""

import re
import shutil
import subprocess
import sys

import pytest
from projects import ROOT, Project

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", ".gitignore", "pyproject.toml", "constraints.txt", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pip", "uv"):
        stand_in(tmp_path, name, f'echo {name} "$@"')
    stand_in(tmp_path, "steadfit", 'echo "$1 in $PWD" >&2; if [ $1 = init ]; then mkdir -p $2; touch $2/dvc.yaml; fi')
    stand_in(tmp_path, "dvc", "mkdir -p build; echo results >> dvc.lock")
    return Project.in_git(tmp_path)


def stand_in(folder, name, script):
    (folder / ".venv/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / ".venv/bin" / name).chmod(0o755)


def test_make_trains_the_example_aside_and_leaves_a_fresh_clone_clean(clone):
    demo = clone.folder / "build/demo"
    assert f"init in {clone.folder}\ncheck in {demo}\nscores in {demo}\n" in clone.run("make")
    assert clone.run("make").startswith(f"upgrade in {demo}\ncheck in {demo}\n")
    assert clone.run("make", "ui").endswith(f"ui in {demo}\n")
    assert (demo / "dvc.lock").read_text() == "results\n" * 2
    assert clone.run("git", "status", "--porcelain") == ""


def test_a_clone_with_edited_settings_trains_in_place_from_then_on_and_commits_its_lock(clone):
    (clone.folder / "params.yaml").write_text("# Mine.\n")
    clone.run("make")
    clone.commit()
    assert clone.run("git", "show", "HEAD:dvc.lock") == "results\n"
    assert clone.run("make") == f"check in {clone.folder}\nscores in {clone.folder}\n"
    assert not (clone.folder / "build/demo").exists()


def test_settings_that_were_edited_and_committed_train_in_place(clone):
    clone.run("git", "branch", "published")
    clone.run("git", "branch", "--set-upstream-to", "published")
    assert "cd build/demo" in clone.run("make", "--dry-run")
    (clone.folder / "params.yaml").write_text("# Mine.\n")
    clone.commit()
    assert clone.run("make").endswith(f"check in {clone.folder}\nscores in {clone.folder}\n")


def test_make_shows_the_scores_and_fails_if_a_stage_has_failed(clone):
    stand_in(clone.folder, "dvc", "exit 1")
    assert "scores in" in clone.run("make", fails=True)


@pytest.mark.parametrize("uv_works", [True, False])
def test_make_installs_no_test_tools_and_pip_takes_over_from_a_failing_uv(clone, uv_works):
    if not uv_works:
        stand_in(clone.folder, "uv", "exit 1")
    output = subprocess.check_output(["make", "TORCH=cpu"], cwd=clone.folder, text=True)
    (install,) = (line for line in output.splitlines() if "-e .[" in line)
    assert install.endswith("-e .[pretrained,text,export,tune]")
    assert ("--torch-backend cpu" if uv_works else "--extra-index-url https://download.pytorch.org/whl/cpu") in install


def test_ci_fetches_the_history_of_a_shallow_clone_and_forbids_skips(tmp_path):
    shutil.copytree(ROOT / ".ci", tmp_path / "origin/.ci")
    origin = Project.in_git(tmp_path / "origin")
    origin.commit()
    origin.run("git", "clone", "-q", "--depth", "1", origin.folder.as_uri(), "../shallow")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("make", "chromium", "curl"):
        stand_in(tmp_path, name, 'echo "$* $STEADFIT_TEST_NO_SKIPS"')
    shallow = Project(tmp_path / "shallow")
    path = f"{tmp_path / '.venv/bin'}:{shallow.env['PATH']}"
    assert shallow.run(".ci/run", PATH=path, STEADFIT_TEST_NO_SKIPS="").endswith("\ntest 1\n")
    assert shallow.run("git", "rev-list", "--count", "HEAD") == "2\n"


SKIPS = """
import pytest

def test_data(test_data): ...

def test_weights():
    pytest.skip("the pretrained weights cannot be downloaded")

@pytest.mark.skipif(True, reason="Chromium is not on the PATH")
def test_browser(): ...

@pytest.mark.skipif(True, reason="needs a GPU")
def test_gpu(): ...

@pytest.mark.skipif(True, reason="only Linux forks workers")
def test_platform(): ...

@pytest.mark.xfail
def test_known_bug():
    assert False
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("no_skips", "failed"), [("", []), ("1", ["test_browser", "test_data", "test_package.py", "test_weights"])]
)
def test_in_ci_only_a_gpu_or_a_platform_excuses_a_skip(tmp_path, no_skips, failed):
    for name in ("conftest.py", "projects.py", "remembered.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path)
    (tmp_path / "test_skips.py").write_text(SKIPS)
    (tmp_path / "test_package.py").write_text("import pytest\npytest.importorskip('no_such_package')\n")
    env = {"STEADFIT_TEST_NO_SKIPS": no_skips, "STEADFIT_TEST_DATA": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ["--continue-on-collection-errors", "--basetemp=scratch"]  # or it would clear earlier runs' folders away
    output = Project(tmp_path).run(sys.executable, "-m", "pytest", *options, fails=bool(failed), **env)
    assert sorted(re.findall(r"(?m)^(?:FAILED|ERROR) (?:\S+::)?(\S+)", output)) == failed
    assert f"{6 - len(failed)} skipped, 1 xfailed" in output
