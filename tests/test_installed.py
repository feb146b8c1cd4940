"""steadfit as an installed package, away from the checkout."""

import io
import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, dropwhile
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from PIL import Image
from projects import IRIS, ONE_SPLIT, RELEASES, ROOT, Project, contents, free_port, serving, write_params
from ruamel.yaml import YAML

from steadfit import installation
from steadfit.commands.project import requirements
from steadfit.commands.project.init import init
from steadfit.commands.project.requirements import installed_wheel, with_this_installation
from steadfit.errors import UserError

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def installed(folder, *what):
    """Returns a shell in `folder` whose steadfit is a fresh installation. All other packages are those of the tests."""
    home = folder / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    install = [*PIP, "--python", home / "bin/python", "install", "--ignore-installed", "--no-compile", *OFFLINE]
    subprocess.run([*install, *what], cwd=folder, check=True)
    shell = Project(folder)
    shell.env["PYTHONPATH"] = ""  # or it could lead back to the checkout
    shell.env["PATH"] = f"{home / 'bin'}{os.pathsep}{shell.env['PATH']}"
    assert shell.run("python", "-c", "import steadfit; print(steadfit.__file__)").startswith(str(home))
    return shell


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """The environment of a colleague, who has got a project's folder and installed the wheel that it names."""
    folder = tmp_path_factory.mktemp("wheel")
    init(folder / "made")
    moved = (folder / "made").rename(folder / "moved")
    lines = (moved / "requirements.txt").read_text().splitlines()
    (moved / "offline.txt").write_text("\n".join(line for line in lines if "==" not in line))
    return installed(moved, "-r", "offline.txt").env


def files_in(wheel):
    with ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.slow
def test_a_projects_wheel_holds_what_a_built_wheel_does(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    built = files_in(tmp_path / Path(installed_wheel().path).name)
    del built["steadfit/template/examples/notebook.ipynb"]  # `init` does not use it, and its outputs may show data
    packed = files_in(io.BytesIO(installed_wheel().content))
    assert packed.keys() == built.keys()
    assert [name for name in built if built[name] != packed[name] and ".dist-info/" not in name] == []
    assert {"steadfit/py.typed", *(f"steadfit/commands/project/format-{n}.zip" for n in RELEASES)} <= built.keys()


class Reader(Project):
    """Pastes the tutorial's blocks in turn, and checks that each prints what the page shows after it."""

    def __init__(self, folder, env):
        self.folder, self.env, self.port = folder, env, free_port()
        page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8").replace("5001", str(self.port))
        self.blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)

    def next_command(self):
        language, code = self.blocks.pop(0)
        return {"sh": ["bash", "-eo", "pipefail", "-c"], "python": ["python", "-c"]}[language] + [code]

    def paste(self):
        command = self.next_command()
        output = self.run(*command)
        for name in re.findall(r"(?m)^cd (.+)", command[-1]):
            self.folder = (self.folder / name).resolve()
        if self.blocks and self.blocks[0][0] == "text":
            for line in self.blocks.pop(0)[1].splitlines():
                assert wording(line) in wording(output), output
        return output


def wording(text):
    """Returns the text without what varies with the processor: the numbers, their padding, and which run leads."""
    return re.sub(r"[\d.]+(e-\d+)?|wines-\w+|[\s+-]", "", text)


@pytest.mark.slow
def test_a_wheel_starts_a_project_from_the_tutorials_table(tmp_path, from_wheel):
    reader = Reader(tmp_path, from_wheel)
    reader.paste()  # the table
    reader.run("steadfit", "init", "cellar", "--data", "wines.csv", "--target", "grower")
    reader.folder = tmp_path / "cellar"
    assert (reader.folder / "requirements.txt").read_text() == with_this_installation()
    assert files_in(reader.folder / installed_wheel().path) == files_in(io.BytesIO(installed_wheel().content))
    reader.repro("preprocess")
    assert "wines" in (tmp_path / "cellar/reports/datasets/wines/index.html").read_text("utf-8")


@pytest.mark.long
def test_the_tutorials_table_works_from_a_wheel(tmp_path, from_wheel, empty_store):
    cellar = tmp_path / "cellar"
    cellar.mkdir()
    shutil.copy(empty_store, cellar)
    reader = Reader(tmp_path, from_wheel)

    reader.paste()  # the table
    assert "Report: reports/index.html" in reader.paste()
    baselines = json.loads((cellar / "reports/comparison.json").read_bytes())["wines"]["baselines"]
    assert baselines["wines-blend"]["verdict"] == "unclear"
    importance = pd.read_csv(cellar / "reports/runs/wines-blend/importance.csv")
    assert "proline" in importance["column"][:4].tolist()

    reader.paste()  # predict
    answers = pd.read_csv(cellar / "answers.csv")
    right = (answers["predicted"] == pd.read_csv(tmp_path / "new.csv")["grower"]).sum()
    assert right >= 28
    assert f"Right: {right} of 30" in reader.paste()
    reader.paste()  # score
    scored = json.loads((cellar / "scored/metrics.json").read_bytes())
    assert (scored["examples"], scored["accuracy"]) == (30, pytest.approx(right / 30))

    assert "ONNX Runtime agrees" in reader.paste()
    assert (cellar / "exported/model-card.md").exists()
    assert not re.search(r"\.csv|scored|exported", reader.run("git", "add", "-A", "--dry-run"))
    with serving(reader.start(*reader.next_command()), f"http://127.0.0.1:{reader.port}/ping"):
        (served,) = json.loads(reader.paste())["predictions"]
    assert served == pytest.approx(answers.drop(columns="example").iloc[0].to_dict(), abs=1e-5)
    assert "steadfit init pets" in reader.blocks[0][1]


@pytest.mark.long
def test_the_tutorials_photos_work_from_a_wheel(tmp_path, from_wheel, empty_store):
    pets = tmp_path / "pets"
    for project in (tmp_path / "cellar", pets):
        project.mkdir()
    shutil.copy(empty_store, pets)
    reader = Reader(tmp_path / "cellar", from_wheel)
    reader.blocks = [*dropwhile(lambda block: "steadfit init pets" not in block[1], reader.blocks)]
    for index in range(24):
        colours = np.random.default_rng(index).integers(0, 100, (4, 4, 3)) + [[0, 0, 150], [150, 0, 0]][index % 2]
        folder = tmp_path / "photos" / ["dog", "cat"][index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours.astype(np.uint8)).resize((40, 40)).save(folder / f"{index}.jpg")
    reader.paste()  # init
    params = YAML(typ="safe").load(pets / "params.yaml")  # one fit for each run, in place of fifteen
    runs = {name: entry | {"seeds": [0]} for name, entry in params["runs"].items()}
    write_params(pets, {"photos": params["datasets"]["photos"] | ONE_SPLIT}, runs)
    try:
        output = reader.paste()
    except AssertionError as error:
        if "could not be downloaded" in str(error):
            pytest.skip("the pretrained weights cannot be downloaded")
        raise
    assert "Report: reports/index.html" in output
    assert re.search(r"photos/cat/1\.jpg\s+cat", output)
    assert reader.blocks == []


@pytest.mark.slow
@pytest.mark.long
def test_the_demo_reaches_its_scores_from_a_wheel(tmp_path, from_wheel):
    shell = Project(tmp_path)
    shell.env = from_wheel
    shell.run("steadfit", "init", ".")
    shell.repro()
    verdicts = json.loads((tmp_path / "reports/comparison.json").read_bytes())["digits"]["others"]
    assert verdicts["digits-linear"]["verdict"] == "worse"
    for run, least in (("digits-dense", 0.96), ("digits-cnn", 0.97), ("iris-dense", 0.93)):
        assert json.loads((tmp_path / f"reports/runs/{run}/metrics.json").read_bytes())["test"]["accuracy"] >= least


@pytest.mark.long
def test_a_project_from_a_git_url_carries_its_steadfit_and_follows_the_users_network(tmp_path, empty_store):
    ignored = shutil.ignore_patterns(".venv*", ".git", "*cache*", "mlruns", "build", "raw", "processed")
    origin = shutil.copytree(ROOT, tmp_path / "origin", ignore=ignored)
    repository = Project(origin)
    repository.run("git", "init", "-q")
    repository.run("git", "add", "-A")
    repository.run(
        "git", "-c", "user.name=steadfit tests", "-c", "user.email=tests@example.org", "commit", "-qm", "All"
    )

    shell = installed(tmp_path, f"git+{origin.as_uri()}")
    shell.run("steadfit", "init", "demo", "--example", "classics")
    shell.folder = demo = tmp_path / "demo"
    assert (demo / "requirements.txt").read_text() == with_this_installation()
    shell.run("steadfit", "configure")
    classics = YAML(typ="safe").load(demo / "params.yaml")["runs"]
    assert {f"train@{run}" for run in classics} <= set(shell.stale())

    run = {"dataset": "iris", "recipe": "dense", "seeds": [0], "model": {"_target_": "networks.example.Residual"}}
    write_params(demo, {"iris": IRIS}, {"mine": run})
    shutil.copy(empty_store, demo)
    shell.repro("train")
    assert shell.stale() == ["compare", "evaluate@mine"]
    with (demo / "networks/example.py").open("a") as file:
        file.write("# edited\n")
    shell.run("steadfit", "configure")
    assert shell.stale() == ["compare", "configure", "evaluate@mine", "train@mine"]


def test_a_new_project_has_the_checkouts_pipeline_with_requirements_in_place_of_source(tmp_path):
    init(tmp_path, None)
    assert contents(tmp_path / "conf") == contents(ROOT / "conf")
    theirs, ours = (YAML(typ="safe").load(folder / "dvc.yaml")["stages"] for folder in (tmp_path, ROOT))
    assert list(theirs) == list(ours)
    for name in ours:
        new, old = (stages[name].get("do", stages[name]) for stages in (theirs, ours))
        assert new["deps"] == [*(path for path in old["deps"] if not path.startswith("src/")), "requirements.txt"]
        assert new["cmd"].startswith(f"steadfit {name}")


def test_a_new_project_pins_steadfits_dependencies_and_names_nothing_of_this_machine(tmp_path):
    init(tmp_path)
    text = (tmp_path / "requirements.txt").read_text()
    wheel, *pins = (line.split()[0] for line in text.splitlines() if not line.startswith("#"))
    assert wheel == f"./vendor/steadfit-{version('steadfit')}-py3-none-any.whl[export,pretrained,text,tune]"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (project["optional-dependencies"][extra] for extra in ("export", "pretrained", "text", "tune"))
    names = {canonicalize_name(Requirement(line).name) for line in chain(project["dependencies"], *extras)}
    assert pins == [f"{name}=={Version(version(name)).public}" for name in sorted(names)]
    assert "://" not in text and str(ROOT) not in text


def test_an_extra_that_is_not_installed_is_not_required_and_a_pin_names_no_build(monkeypatch):
    def installed_version(name):
        if name == "onnxscript":
            raise PackageNotFoundError(name)
        return "2.14.0+cpu"

    monkeypatch.setattr(installation, "version", installed_version)
    monkeypatch.setattr(requirements, "_pins", requirements._pins.__wrapped__)
    text = with_this_installation()
    assert ".whl[pretrained,text,tune]\n" in text and "\ntorch==2.14.0 " in text and "onnx" not in text


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"already has params\.yaml"):
        init(tmp_path, None)
    assert contents(tmp_path) == {"params.yaml": b"mine"}


def test_a_failed_init_leaves_nothing_in_the_way_of_the_next(tmp_path, monkeypatch):
    write = Path.write_bytes
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(
            Path, "write_bytes", lambda path, data: write(path / "x" if "params" in path.name else path, data)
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

    notes = (tmp_path / name).rename((tmp_path / name).with_name("notes.txt"))
    init(tmp_path, None)
    assert notes.read_text() == "mine"


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "src", "--help"], capture_output=True, text=True
    )
    assert "predict" in result.stdout
    assert "steadfit.commands.cli" in result.stderr
    assert not re.search(r"\b(torch|mlflow|numpy)\b", result.stderr)
