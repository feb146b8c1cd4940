"""`git add -A` commits the user's work, and neither their data nor what steadfit made of it."""

from pathlib import Path

import pytest
from projects import IRIS, Project, contents, write_params

from steadfit.commands.outputs import Outputs
from steadfit.commands.project.init import init
from steadfit.commands.project.requirements import installed_wheel
from steadfit.data.read.formats import COMPRESSED, TABLE_SUFFIXES
from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.stages.configure.stage import configure

TABLE = "x,y\n" + "".join(f"{row + 0.5},{'ab'[row % 2]}\n" for row in range(40))
RUNS = {"a": {"dataset": "d", "recipe": "dense"}}
WORK = {"notes.txt", "data/README.md", "data/tidy.py", "look.ipynb", "docs/figure.png", "conf/source/mine.yaml"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init(Path())
    return Project.in_git(tmp_path)


def write(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(TABLE)


def added(project):
    """Returns the new files that a commit would hold, apart from the resolved settings."""
    project.run("git", "add", "-A")
    names = project.run("git", "diff", "--cached", "--name-only", "--diff-filter=A", "-z").split("\0")
    return {name for name in names[:-1] if not name.startswith(("build/config/", "build/encoders/"))}


def test_tables_and_images_stay_out_before_any_command_has_seen_them(project):
    suffixes = {*TABLE_SUFFIXES, *COMPRESSED, *IMAGE_SUFFIXES, ".npz", ".zip"} - {".txt", ".json"}
    write(*WORK, *(name for suffix in suffixes for name in (f"new{suffix}", f"any/where/A{suffix.upper()}")))
    assert added(project) == WORK


@pytest.mark.parametrize("name", ["rows.txt", "data/#!é [1]*.txt", ":(top)x.txt", "docs/scans ", "data/a\nb"])
def test_a_source_of_any_name_stays_out(project, name):
    is_table = name.endswith(".txt")
    write(*WORK, *[name] if is_table else [f"{name}/cat/1.png", f"{name}/dog/no-suffix", f"{name}/labels.txt"])
    before = {} if is_table else contents(Path(name))
    entry = {"source": str(Path(name).absolute())} | ({"target": "y"} if is_table else {})
    write_params(Path(), {"d": entry, "iris": IRIS}, RUNS)
    configure()
    assert added(project) == WORK
    ignored = Path(".gitignore").read_bytes()
    configure()
    assert Path(".gitignore").read_bytes() == ignored and b"conf/source" not in ignored
    assert is_table or contents(Path(name)) == before


def test_a_source_stays_out_behind_a_link_and_beside_a_bad_setting(project):
    write("rows.txt")
    Path("link.csv").symlink_to("rows.txt")
    write_params(Path(), {"d": {"source": "link.csv", "target": "y", "typo": 1}}, RUNS)
    with pytest.raises(UserError, match="typo"):
        configure()
    assert added(project) == set()


def test_the_data_given_to_init_stays_out_of_the_first_commit(tmp_path):
    data = tmp_path / "data/rows.txt"
    write(data)
    init(tmp_path, data=data, target="y")
    names = Project.in_git(tmp_path).run("git", "ls-files").split()
    assert "conf/source/iris.yaml" in names and "data/rows.txt" not in names
    assert installed_wheel().path in names


def test_the_user_may_ask_for_a_source_to_be_committed(project):
    write("forced.txt", "excepted.txt")
    project.run("git", "add", "-f", "forced.txt")
    Path(".gitignore").write_text(Path(".gitignore").read_text() + "!/excepted.txt")
    datasets = {"d": {"source": "forced.txt", "target": "y"}, "e": {"source": "excepted.txt", "target": "y"}}
    write_params(Path(), datasets, RUNS)
    configure()
    assert added(project) == {"forced.txt", "excepted.txt"}


def test_outputs_stay_out_from_wherever_the_command_runs(project, monkeypatch):
    write("app/main.py")
    monkeypatch.chdir("app")
    with Outputs(*map(Path, ("model.onnx", "classes.json", "../scored/index.html"))).writing():
        pass
    assert added(project) == {"app/main.py"}


def test_dvc_can_add_a_source_that_git_ignores(project):
    from dvc.repo import Repo

    write("data/pets/cat/1.png", "data/rows.csv")
    write_params(Path(), {"d": {"source": "data/pets"}, "e": {"source": "data/rows.csv", "target": "y"}}, RUNS)
    configure()
    with Repo() as repo:
        repo.add(["data/pets", "data/rows.csv"])
    assert added(project) - {"data/.gitignore"} == {"data/pets.dvc", "data/rows.csv.dvc"}
