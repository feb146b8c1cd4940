"""steadfit as an installed package, away from the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import IRIS, ROOT, Project, contents, free_port, serving
from ruamel.yaml import YAML

from steadfit.errors import UserError
from steadfit.scaffold.init import init

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def installed(folder, wheel_or_url):
    """A shell in `folder` whose steadfit is a fresh installation. It borrows all other packages from the tests'."""
    venv.create(home := folder / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    subprocess.run(
        [*PIP, "--python", home / "bin/python", "install", "--ignore-installed", *OFFLINE, wheel_or_url], check=True
    )
    shell = Project(folder)
    shell.env["PYTHONPATH"] = ""  # or it could lead back to the checkout
    shell.env["PATH"] = f"{home / 'bin'}{os.pathsep}{shell.env['PATH']}"
    assert shell.run("python", "-c", "import steadfit; print(steadfit.__file__)").startswith(str(home))
    return shell


@pytest.mark.slow
@pytest.mark.long
def test_the_tutorial_works_from_a_wheel(tmp_path, empty_store):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, ROOT], check=True)
    shell = installed(tmp_path, next(tmp_path.glob("steadfit-*.whl")))
    assert len(list(tmp_path.glob("venv/lib/**/steadfit/scaffold/format-[12].zip"))) == 2  # `upgrade` needs them
    demo, churn, pets = projects = [tmp_path / name for name in ("demo", "churn", "pets")]
    for project in projects:
        project.mkdir()
        shutil.copy(empty_store, project)
    port = str(free_port())
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    first_run, table_init, table_use, python, score, photo_init, train, use, serve, request = (
        block.replace("5001", port) for block in blocks
    )

    def start(block, project):
        """Runs a block that makes a project and goes there. One seed keeps the test short."""
        shell.run("bash", "-ec", block)
        shell.folder, params = project, project / "params.yaml"
        params.write_text(params.read_text().replace("    recipe:", "    seeds: [0]\n    recipe:"))

    assert "Report: reports/index.html" in shell.run("bash", "-ec", first_run)
    shell.folder = demo
    verdicts = json.loads((demo / "reports/comparison.json").read_bytes())["digits"]["others"]
    assert verdicts["digits-linear"]["verdict"] == "worse"
    for run, least in (("digits-dense", 0.96), ("digits-cnn", 0.97), ("iris-dense", 0.93)):
        assert json.loads((demo / f"reports/runs/{run}/metrics.json").read_bytes())["test"]["accuracy"] >= least

    random = np.random.default_rng(0)
    for path, rows in ((tmp_path / "customers.csv", 120), (churn / "new.csv", 40)):
        table = pd.DataFrame({"calls": random.poisson(3, rows), "plan": random.choice(["basic", "plus"], rows)})
        table["spent"] = random.normal(50, 9, rows).round(2)
        table["left"] = np.where(table["calls"] + 2 * (table["plan"] == "basic") > 4, "yes", "no")
        table.to_csv(path, index=False)
    start(table_init, churn)
    shell.run("bash", "-ec", table_use)
    baselines = json.loads((churn / "reports/comparison.json").read_bytes())["customers"]["baselines"]
    assert list(baselines) == ["customers-blend"]
    left = pd.read_csv(tmp_path / "customers.csv")["left"]
    assert np.mean(pd.read_csv(churn / "answers.csv")["predicted"] == left) > 0.95
    importance = pd.read_csv(churn / "reports/runs/customers-blend/importance.csv")
    assert importance["column"].tolist() == ["calls", "plan", "spent"]

    accuracy = float(re.search(r"Accuracy: (\S+)", shell.run("python", "-c", python))[1])
    assert accuracy >= 0.9
    assert "That agrees with the run's test accuracy" in shell.run("bash", "-ec", score)
    scored = json.loads((churn / "scored/metrics.json").read_bytes())
    assert (scored["examples"], scored["accuracy"]) == (40, pytest.approx(accuracy))

    assert not re.search(r"\.csv|scored", shell.run("git", "add", "-A", "--dry-run"))

    for index in range(24):
        colours = np.random.default_rng(index).integers(0, 100, (4, 4, 3)) + [[0, 0, 150], [150, 0, 0]][index % 2]
        (folder := pets / "photos" / ["dog", "cat"][index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours.astype(np.uint8)).resize((40, 40)).save(folder / f"{index}.jpg")
    start(photo_init, pets)
    if "could not be downloaded" in (output := shell.run("bash", "-c", f"({train}) || true")):
        pytest.skip("the pretrained weights cannot be downloaded")
    assert "Report: reports/index.html" in output, output
    predicted = re.search(r"photos/cat/1\.jpg\s+(cat|dog)", shell.run("bash", "-ec", use))[1]
    assert predicted == "cat"
    assert len((pets / "answers.csv").read_text(encoding="utf-8").splitlines()) == 25
    assert (pets / "exported/model.onnx").stat().st_size > 40e6
    with serving(shell.start("bash", "-c", serve), f"http://127.0.0.1:{port}/ping"):
        (answer,) = json.loads(shell.run("bash", "-ec", request))["predictions"]
    assert answer["predicted"] == predicted
    assert list(answer) == ["predicted", "confidence", "p_cat", "p_dog", "unfamiliar"]


@pytest.mark.slow
def test_a_project_from_a_git_url_records_its_commit_and_follows_the_users_network(tmp_path):
    ignored = shutil.ignore_patterns(".venv*", ".git", "*cache*", "mlruns", "raw", "processed")
    shutil.copytree(ROOT, origin := tmp_path / "origin", ignore=ignored)
    repository = Project(origin)
    repository.run("git", "init", "-q")
    repository.run("git", "add", "-A")
    repository.run(
        "git", "-c", "user.name=steadfit tests", "-c", "user.email=tests@example.org", "commit", "-qm", "All"
    )
    commit = repository.run("git", "rev-parse", "HEAD").strip()

    shell = installed(tmp_path, f"git+{origin.as_uri()}")
    shell.run("steadfit", "init", "demo", "--example", "classics")
    shell.folder = demo = tmp_path / "demo"
    assert f"steadfit @ git+{origin.as_uri()}@{commit}" in (demo / "requirements.txt").read_text()
    assert shell.repro("configure") == (["configure"], [])

    own = {"dataset": "iris", "recipe": "dense", "seeds": [0], "model": {"_target_": "networks.example.Residual"}}
    (demo / "params.yaml").write_text(json.dumps({"datasets": {"iris": IRIS}, "runs": {"own": own}}))
    shell.repro("train")
    with (demo / "networks/example.py").open("a") as file:
        file.write("# edited\n")
    assert shell.repro("train") == (["configure", "train@own"], [])


def test_a_new_project_has_the_checkouts_pipeline_with_requirements_in_place_of_source(tmp_path):
    init(tmp_path, None)
    assert contents(tmp_path / "conf") == contents(ROOT / "conf")
    theirs, ours = (YAML(typ="safe").load(folder / "dvc.yaml")["stages"] for folder in (tmp_path, ROOT))
    assert list(theirs) == list(ours)
    for name in ours:
        new, old = (stages[name].get("do", stages[name]) for stages in (theirs, ours))
        assert new["deps"] == [*(path for path in old["deps"] if not path.startswith("src/")), "requirements.txt"]
        assert new["cmd"].startswith(f"steadfit {name}")


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"already has params\.yaml"):
        init(tmp_path, None)
    assert contents(tmp_path) == {"params.yaml": b"mine"}


def test_a_failed_init_leaves_nothing_in_the_way_of_the_next(tmp_path, monkeypatch):
    write = Path.write_text
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(
            Path, "write_text", lambda own, *a, **k: write(own / "x" if "params" in own.name else own, *a, **k)
        )
        init(tmp_path, None)
    init(tmp_path, None)


@pytest.mark.parametrize("name", ["reports/index.html", "models/mine/model.json", "reports/runs/mine/metrics.json"])
def test_init_refuses_a_folder_whose_files_the_pipeline_would_overwrite(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"would overwrite .*{name}"):
        init(tmp_path, None)
    assert contents(tmp_path) == {name: b"mine"}

    (tmp_path / name).rename(notes := (tmp_path / name).with_name("notes.txt"))
    init(tmp_path, None)
    assert notes.read_text() == "mine"


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "src", "--help"], capture_output=True, text=True
    )
    assert "predict" in result.stdout
    assert "steadfit.cli" in result.stderr
    assert not re.search(r"\b(torch|mlflow|numpy)\b", result.stderr)
