"""`steadfit diff`, on real commits and a real DVC experiment."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from projects import ROOT, Project, contents, write_params
from ruamel.yaml import YAML

pytestmark = pytest.mark.slow

DATASETS = {"d": {"source": "table.csv", "target": "y", "split": {"test": 0.4}}}
RUN = {"dataset": "d", "recipe": "logistic", "seeds": [0]}


GOAL = RUN | {"threshold": {"recall": 0.9}}


def rows(count, noise, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 3)).round(4), columns=["a", "b", "c|`d"])
    return frame.assign(y=np.where(frame.a + frame["c|`d"] + random.normal(0, noise, count) > 0, "yes", "no"))


@pytest.fixture(scope="module")
def history(tmp_path_factory, empty_store):
    """Three tags. The second changes a setting, and the third adds rows that are far easier."""
    folder = tmp_path_factory.mktemp("diff")
    project = Project.create(folder, DATASETS, {"fit": RUN | {"ignore": ["c|`d"]}, "same": GOAL})
    shutil.copy(empty_store, folder)
    tested = {}

    def commit(tag):
        project.repro_here()
        project.commit()
        project.run("git", "tag", tag)
        tested[tag] = pd.read_csv(folder / "reports/runs/fit/predictions.csv", encoding="utf-8-sig")

    rows(600, 1, 0).to_csv(folder / "table.csv", index=False)
    commit("first")
    write_params(folder, DATASETS, {"fit": RUN, "same": GOAL})
    commit("second")
    pd.concat([rows(600, 1, 0), rows(900, 0, 1)]).to_csv(folder / "table.csv", index=False)
    write_params(folder, DATASETS, {"fit": RUN})
    commit("third")
    return SimpleNamespace(project=project, tested=tested)


def cells(output, run):
    (line,) = (line for line in output.splitlines() if line.startswith(f"| {run} "))
    return [cell.strip() for cell in line.split("|")[1:-1]]


def accuracy(predictions):
    return (predictions.label == predictions.predicted).mean()


def test_a_changed_setting_gets_a_verdict_and_nothing_is_checked_out(history):
    project, tested = history.project, history.tested
    before = contents(project.folder, "[mr]*/**/*")
    output = project.run_here("steadfit", "diff", "first", "second")
    *_, was, now, _, _, verdict = cells(output, "fit")
    assert (was, now, verdict) == (f"{accuracy(tested['first']):.2%}", f"{accuracy(tested['second']):.2%}", "better")
    assert '`ignore` from `` ["c|`d"] `` to `[]`' in output
    assert cells(output, "same")[-1] == "same answers" and "data changed" not in output
    assert cells(output, "same")[2] == cells(output, "fit")[2] == str(len(tested["first"]))
    assert cells(project.run_here("steadfit", "diff", "second", "first"), "fit")[-1] == "worse"
    assert contents(project.folder, "[mr]*/**/*") == before and not project.run("git", "status", "--porcelain")


def test_new_data_is_compared_on_the_examples_that_both_held_out(history):
    old, new = history.tested["second"], history.tested["third"]
    assert accuracy(new) - accuracy(old) > 0.05  # which `dvc metrics diff` would show
    output = history.project.run_here("steadfit", "diff", "second")
    old, new = old[old.example.isin(new.example)], new[new.example.isin(old.example)]
    _, _, examples, was, now, _, _, verdict = cells(output, "fit")
    assert (examples, was, now, verdict) == (str(len(old)), f"{accuracy(old):.2%}", f"{accuracy(new):.2%}", "unclear")
    assert f"on the {len(old)} test examples that both held out" in output
    assert "Only in `second`: same." in output


@pytest.mark.parametrize(("revision", "cause"), [("nowhere", '"nowhere" cannot be read'), ("first~1", "dvc push")])
def test_a_revision_with_no_results_is_an_error(history, revision, cause):
    assert cause in history.project.run_here("steadfit", "diff", revision, fails=True)


def test_the_example_workflow_posts_the_verdicts_from_a_fresh_clone(history, tmp_path):
    project, clone = history.project, Project(tmp_path / "clone")
    project.run_here("dvc", "remote", "add", "--local", "--default", "shared", tmp_path / "remote")
    project.run_here("dvc", "push", "--all-tags")
    project.run("git", "clone", "-q", ".", clone.folder)
    shutil.copy(project.folder / ".dvc/config.local", clone.folder / ".dvc")
    (tmp_path / "gh").write_text('#!/bin/sh\necho "$@" > posted.txt\ncat "$5" >> posted.txt\n')
    (tmp_path / "gh").chmod(0o755)
    step = YAML().load(ROOT / "examples/diff-comment.yml")["jobs"]["diff"]["steps"][-1]
    base, head = project.run("git", "rev-parse", "first", "second").split()
    env = {"BASE": base, "HEAD": head, "NUMBER": "7", "GH_TOKEN": "none"}
    assert env.keys() == step["env"].keys()
    clone.run("bash", "-ec", step["run"], PATH=f"{tmp_path}:{clone.env['PATH']}", **env)
    command, posted = (clone.folder / "posted.txt").read_text(encoding="utf-8").split("\n", 1)
    assert command.startswith("pr comment 7 --body-file") and cells(posted, "fit")[-1] == "better"


def test_the_project_may_be_a_folder_of_a_larger_repository(history, tmp_path):
    inner = Project(shutil.copytree(history.project.folder, tmp_path / "inner", ignore=shutil.ignore_patterns(".git")))
    Project.in_git(tmp_path)
    assert cells(inner.run_here("steadfit", "diff", "HEAD"), "fit")[-1] == "same answers"


@pytest.mark.long
def test_an_experiment_is_named_as_dvc_names_it(history):
    project = history.project
    project.run_here("dvc", "exp", "run", "-n", "blind", "-S", "+runs.fit.ignore=[a]")
    project.run("git", "checkout", "-q", ".")
    output = project.run_here("steadfit", "diff", "third", "blind")
    assert cells(output, "fit")[-1] == "worse" and "`ignore` from `[]` to `[a]`" in output
