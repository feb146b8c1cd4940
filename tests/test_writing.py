"""A file is replaced whole, with its rights, and never through a link into DVC's cache or the source data."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from projects import IRIS, contents, write_params

from steadfit.commands.clean import clean
from steadfit.commands.outputs import Outputs
from steadfit.errors import UserError
from steadfit.paths import replacing
from steadfit.stages.configure.stage import configure

RUNS = {"a": {"dataset": "d", "recipe": "dense"}}
FILES = [Path("out", name) for name in "abc"]


def write(outputs, text):
    with outputs.writing() as partials:
        for partial in partials:
            partial.write_text(text)


def mode(path):
    return path.stat().st_mode & 0o777


def test_two_writers_of_one_file_share_no_temporary_name(tmp_path):
    with replacing(path := tmp_path / ("x" * 255)) as first:
        first.write_text("first")
        with replacing(path) as second:
            second.write_text("second")
        assert path.read_text() == "second"
    assert contents(tmp_path) == {path.name: b"first"}


@pytest.mark.parametrize("rights", [0o600, 0o664, 0o440])
def test_a_file_keeps_its_rights_and_no_one_else_reads_it_meanwhile(tmp_path, rights):
    (usual := tmp_path / "usual").touch()
    with replacing(path := tmp_path / "file"):
        pass
    assert mode(path) == mode(usual)
    path.chmod(rights)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    with replacing(path) as partial:
        assert mode(partial) == 0o600
    assert (mode(path), path.stat().st_uid, path.stat().st_gid) == (rights, before.st_uid, before.st_gid)


def test_what_a_kill_leaves_goes_with_the_next_write_or_with_clean(workspace):
    script = (
        "import os, sys, pathlib, steadfit.paths\n"
        "with steadfit.paths.replacing(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    folder = Path("build/resume/a")
    for name in ("seed-0.pt", "seed-0.pt", "seed-0.pt", "seed-1.pt"):
        subprocess.run([sys.executable, "-c", script, folder / name])
    assert len(list(folder.iterdir())) == 2
    (of_an_earlier_process := folder / f".seed-2.pt.{os.getpid()}-01234567.partial").touch()
    os.utime(of_an_earlier_process, (0, 0))
    (folder / ".mine.partial").touch()
    write_params(workspace, {"d": IRIS}, RUNS)
    with replacing(folder / "seed-3.pt"):
        clean()
    assert sorted(contents(folder)) == [".mine.partial", "seed-3.pt"]


def test_of_commands_that_end_at_once_one_writes_all_the_files(workspace, monkeypatch):
    replace, together = Path.replace, Barrier(4)
    monkeypatch.setattr(Path, "replace", lambda *both: time.sleep(0.02) or replace(*both))

    def command(text):
        outputs = Outputs(*FILES)
        together.wait()
        write(outputs, text)
        return text.encode()

    with ThreadPoolExecutor(4) as pool:
        commands = [pool.submit(command, text) for text in "1234"]
    (winner,) = (command.result() for command in commands if not isinstance(command.exception(), UserError))
    assert contents(Path("out")) == dict.fromkeys("abc", winner)


def test_a_stop_between_two_files_leaves_no_mix(workspace, monkeypatch):
    def stopping(partial, path):
        if path.name == "b":
            raise KeyboardInterrupt
        return replace(partial, path)

    write(Outputs(*FILES), "old")
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", stopping)
    with pytest.raises(KeyboardInterrupt):
        write(Outputs(*FILES), "new")
    assert contents(Path("out")) == {"a": b"new"}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_nothing_is_written_into_dvcs_cache(workspace, link):
    (cached := workspace / "anywhere/files/md5/0a" / ("b" * 30)).parent.mkdir(parents=True)
    cached.write_text("old")
    link(out := Path("out.csv"), cached)
    write(Outputs(out), "new")
    assert (out.read_text(), cached.read_text()) == ("new", "old")


@pytest.mark.parametrize("out", ["mine/answers.csv", "link.csv", "linked/answers.csv"])
def test_nothing_is_written_into_a_source(workspace, out):
    Path("mine").mkdir()
    Path("link.csv").symlink_to("mine/answers.csv")
    Path("linked").symlink_to("mine")
    write_params(workspace, {"d": {"source": "mine"}}, RUNS)
    configure()
    with pytest.raises(UserError, match="into mine, which holds your data"):
        Outputs(Path(out))
