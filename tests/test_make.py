"""What `make` does around the pipeline, with stand-ins for the installers and for DVC."""

import shutil
import subprocess

import pytest
from projects import ROOT, Project

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", ".gitignore", "pyproject.toml", "constraints.txt", "params.yaml", "dvc.lock"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pip", "uv", "steadfit"):
        stand_in(tmp_path, name, f'echo {name} "$@"')
    stand_in(tmp_path, "dvc", "mkdir -p build; echo results >> dvc.lock")
    return Project.in_git(tmp_path)


def stand_in(folder, name, script):
    (folder / ".venv/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / ".venv/bin" / name).chmod(0o755)


def test_the_lock_that_the_first_make_writes_is_committed(clone):
    clone.run("make")
    assert clone.run("git", "status", "--porcelain") == " M dvc.lock\n"
    clone.commit()
    assert clone.run("git", "show", "HEAD:dvc.lock").endswith("results\n")


@pytest.mark.parametrize("uv_works", [True, False])
def test_make_installs_no_test_tools_and_pip_takes_over_from_a_failing_uv(clone, uv_works):
    if not uv_works:
        stand_in(clone.folder, "uv", "exit 1")
    output = subprocess.check_output(["make", "TORCH=cpu"], cwd=clone.folder, text=True)
    (install,) = (line for line in output.splitlines() if "-e .[" in line)
    assert install.endswith("-e .[pretrained,export,tune]")
    assert ("--torch-backend cpu" if uv_works else "--extra-index-url https://download.pytorch.org/whl/cpu") in install
