"""`steadfit.fit`, and the model as scikit-learn and a notebook see it."""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import ONE_SPLIT, ROOT, Project, contents, long, prepare
from ruamel.yaml import YAML
from sklearn import metrics
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import cross_val_score

import steadfit
from steadfit import paths
from steadfit.commands.notebook import fit as fitting
from steadfit.commands.notebook.fit import run_in
from steadfit.commands.project.editing import with_entries
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.folds import Folds
from steadfit.schema.run import RunSettings
from steadfit.stages.train.stage import train

COMMENTED = """\
# Mine.
datasets:
  d: {source: 'a.csv', target: y} # quoted

runs:
  # The first.
  a:
    dataset: d # few words
    epochs: 5 # few
    model:
      hidden: [4] # small
    # Before the recipe.
    recipe: dense # for now
# The end.
"""


def customers(count=200, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"calls": random.normal(size=count), "age": random.normal(size=count)})
    frame["plan"] = random.choice(np.array(["basic", 2, None], object), count)
    return frame.assign(left=3 * frame["calls"] + random.logistic(size=count) > 0)


def params(project):
    return YAML(typ="safe").load(project / "params.yaml")


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """A `fit` that runs no pipeline, and returns the run's name."""
    monkeypatch.setattr(fitting, "run_in", lambda *_: None)
    monkeypatch.setattr(fitting, "TrainedModel", lambda folder: folder.name)
    return lambda data, target="left", **settings: steadfit.fit(data, target, project=tmp_path / "churn", **settings)


@given(st.dictionaries(st.sampled_from(["epochs", "model", "recipe", "x"]), st.text() | st.lists(st.integers())))
def test_an_edit_keeps_every_comment_and_all_other_entries(entry):
    entry |= {"dataset": "d"}
    before, text = YAML(typ="safe").load(COMMENTED), with_entries(COMMENTED, {}, {"a": entry, "b": entry})
    assert YAML(typ="safe", pure=True).load(text) == before | {"runs": {"a": entry, "b": entry}}
    assert all(line[line.index("#") :] + "\n" in text for line in COMMENTED.splitlines() if "#" in line)
    assert with_entries(text, before["datasets"], {"a": entry}) == text


def test_each_call_means_one_run_with_a_baseline(planned, tmp_path):
    frame, project = customers(), tmp_path / "churn"
    assert planned(frame, metric="roc_auc", seeds=range(2)) == "churn-blend"
    first = contents(project, "[dp]*/**/*") | contents(project, "params.yaml")
    assert (
        planned(frame.drop(columns="left").set_axis(range(5, 205)), frame["left"].set_axis(range(5, 205)), seeds=(0, 1))
        == "churn-blend"
    )
    assert contents(project, "[dp]*/**/*") | contents(project, "params.yaml") == first
    assert planned(frame, ignore=["age"]) == "churn-blend-2"
    assert planned(frame, name="mine", recipe="dense", epochs=3) == planned(frame, name="mine", recipe="forest")
    assert params(project)["runs"] == {
        "churn-logistic": {"dataset": "churn", "recipe": "logistic", "seeds": [0, 1]},
        "churn-blend": {"dataset": "churn", "recipe": "blend", "seeds": [0, 1], "baseline": "churn-logistic"},
        "churn-blend-2": {"dataset": "churn", "recipe": "blend", "ignore": ["age"], "baseline": "churn-blend"},
        "mine": {"dataset": "churn", "recipe": "forest", "baseline": "churn-blend"},
    }
    assert params(project)["datasets"]["churn"]["metric"] == "roc_auc"

    assert planned(customers(seed=1), seeds=[0, 1], metric=None) == "churn-blend"
    assert len(contents(project, "data/frames/*")) == 2 and "metric" not in params(project)["datasets"]["churn"]
    planned(frame.drop(columns="age"), seeds=[0, 1])
    assert params(project)["runs"]["churn-blend-2"]["ignore"] == ["age"]
    assert planned(frame, "age") == "churn-2-blend"
    frame.to_csv(tmp_path / "People.csv", index=False)
    assert planned(tmp_path / "People.csv") == "people-blend"


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (customers(), {"target": "lefft"}, 'The DataFrame has no column "lefft". Did you mean "left"'),
        (customers(), {"target": None}, "Name the column to predict with `target`"),
        (customers(), {"target": pd.Series(range(200))[::-1]}, "under the same index"),
        (customers(), {"metrik": "mae"}, 'Did you mean "metric"'),
        (customers(), {"name": "My run"}, "no usable name"),
        (customers(), {"model": object()}, "A setting is a number"),
        (customers(), {"seed": 1}, 'Did you mean "seeds"'),
        (customers().assign(target=1), {"target": [0, 1] * 100}, 'has another column "target"'),
        (customers()[:0], {}, "has no rows"),
        (np.zeros((5, 2)), {}, "takes a DataFrame or a path"),
    ],
)
def test_a_bad_call_writes_nothing(planned, tmp_path, data, settings, message):
    with pytest.raises(UserError, match=message):
        planned(data, **settings)
    assert not [*tmp_path.iterdir()]


@pytest.mark.long
def test_the_example_notebook_runs_in_a_kernel_without_the_environment_on_path(tmp_path, monkeypatch, empty_store):
    import nbformat
    from nbclient import NotebookClient

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    project = tmp_path / "tumours"
    project.mkdir()
    shutil.copy(empty_store, project)
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    quick = "steadfit.fit = functools.partial(steadfit.fit, seeds=[0], split={'test': 0.2})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"import functools, steadfit\n{quick}"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"))
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
        shell = Project(project)
        shell.env = {}
        assert "tumours-blend" in shell.run(sys.executable, "-m", "steadfit", "scores")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Training tumours-blend" in printed and "step/s" in printed and "Traceback" not in printed
    first, second = (shown["data"]["text/markdown"] for shown in outputs if "text/markdown" in shown.get("data", {}))
    assert "95% interval" in first and "tumours-logistic" in first
    assert "from tumours-blend" in second or "than tumours-blend" in second
    assert Project(project).stale() == []

    before = (project / "params.yaml").read_bytes()
    frame = pd.read_parquet(project / params(project)["datasets"]["tumours"]["source"])
    with pytest.raises(UserError, match=r'model.hiden is not a setting. Did you mean "hidden"'):
        steadfit.fit(frame, "diagnosis", project=project, model={"hiden": [3]})
    assert (project / "params.yaml").read_bytes() == before


def trained_model(frame, target):
    frame.to_csv("t.csv", index=False)
    prepare(
        {"d": {"source": "t.csv", "target": target} | ONE_SPLIT},
        {"a": {"dataset": "d", "recipe": "logistic", "seeds": [0]}},
    )
    train("a")
    return steadfit.load("a")


@pytest.mark.parametrize("classes", [["a", "B"], ["x2", "x10", "x1"], [False, True], None])
def test_scikit_learn_takes_a_model_for_an_estimator(tracked, classes):
    x = customers(300)[["calls", "age"]]
    level = x["calls"] + np.random.default_rng(1).normal(0, 0.3, 300)
    y = pd.Series(np.array(classes)[pd.qcut(level, len(classes), labels=False)]) if classes else level
    model = trained_model(x.assign(y=y), "y")
    importance = permutation_importance(model, x, y, n_repeats=2, random_state=0).importances_mean
    assert importance[0] > 0.3 > 0.05 > abs(importance[1])
    assert np.ptp(partial_dependence(model, x, ["calls"], grid_resolution=3)["average"][0]) > 0.4
    scores = {"roc_auc_ovr": 0.9, "neg_log_loss": -0.5, "f1_macro": 0.7} if classes else {"r2": 0.8}
    for name, least in (scores | ({"roc_auc": 0.9} if len(classes or []) == 2 else {})).items():
        assert metrics.get_scorer(name)(model, x, y) > least, name
    with pytest.raises(UserError, match="trained already"):  # which would score it on its own training rows
        cross_val_score(model, x, y, error_score="raise")
    assert "No report beside it" in model._repr_markdown_()


def saved_frame(project):
    return pd.read_parquet(project / next(iter(params(project)["datasets"].values()))["source"])


def test_a_run_goes_on_ignoring_a_column_that_one_frame_lacked(planned, tmp_path, monkeypatch):
    frame, project = customers(), tmp_path / "churn"
    planned(frame, name="blind", recipe="logistic", ignore=["age"])
    for data in (frame.drop(columns="age"), frame):
        planned(data, recipe="forest")
        assert params(project)["runs"]["blind"]["ignore"] == ["age"]
        with chdir(project):
            shutil.rmtree(paths.PROCESSED, ignore_errors=True)
            prepare(**params(project))
            folds = Folds(Store(paths.PROCESSED / "churn"), RunSettings.read(paths.run_config("blind")))
        assert folds.inputs[0].column_names == ["calls", "plan"]


ANCHORED = """\
datasets:
    d: {{ source: a.csv,  target: y }}   # mine

runs:
    a: &base
        dataset: d
        encoder: null
        model: &small {{hidden: [4]}}
        epochs: 5
    b: {b}
    c:
        dataset: d
        model: *small
"""


@pytest.mark.parametrize("b", ["*base", "{<<: *base, epochs: 9}"])
@pytest.mark.parametrize("name", ["a", "b", "c", "new"])
def test_an_edit_changes_no_entry_that_shares_an_anchor_and_no_line_end(b, name):
    text, entry = ANCHORED.format(b=b).replace("\n", "\r\n"), {"dataset": "d", "model": {"hidden": [8]}}
    before, edited = YAML(typ="safe").load(text), with_entries(text, {}, {name: entry})
    assert YAML(typ="safe").load(edited) == before | {"runs": before["runs"] | {name: entry}}
    assert edited.count("\n") == edited.count("\r\n") and edited.startswith(text.partition("runs:")[0])
    assert name != "new" or edited.startswith(text)


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_a_call_keeps_the_line_ends_of_the_file(planned, tmp_path, end):
    planned(customers())
    file = tmp_path / "churn/params.yaml"
    before = file.read_bytes().replace(b"\n", end)
    file.write_bytes(before)
    planned(customers(), recipe="forest")
    assert file.read_bytes().startswith(before) and file.read_bytes().endswith(end)


X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2))).assign(y=np.arange(200) % 2).set_axis(range(3), axis=1)
LABELS = [["a"], ["a", "b"], [], ["b", "c"]] * 50
HALF = pd.Series(["fine", "cut \ud83d"] * 100, dtype=object)


@pytest.mark.parametrize(
    ("data", "target", "columns", "entry"),
    [
        (X, np.int64(2), "0 1 2", {"target": "2"}),
        (X[[2, 0, 1]].set_axis(range(3), axis=1), X[2].rename(0), "0 1 2", {"target": "0"}),
        (X, X[2].to_numpy(), "0 1 2", {"target": "2"}),
        (X[[0, 1]], X[2].rename(0), "0 1 target", {"target": "target"}),
        (X, X[2].rename("label"), "0 1 label", {"target": "label"}),
        (X.assign(z=X[0] > 0), X.assign(z=X[0] > 0)[[2, "z"]].to_numpy(int), "0 1 2 z", {"target": ["2", "z"]}),
        (X[[0, 1]], tuple(X[2]), "0 1 target", {}),
        (X.set_axis(pd.Index(HALF, object)), 2, "index_id 0 1 2", {}),
        (pd.concat({f"P{n}": X[n::50].reset_index(drop=True) for n in range(50)}), 2, "index_id 0 1 2", {}),
        (X[[0, 1]], LABELS, "0 1 target", {"task": "multilabel"}),
        (X[[0, 1]], pd.Series([*map(set, LABELS)], name="tags"), "0 1 tags", {"task": "multilabel"}),
        (X[[0, 1]], [["a"], ["b"]] * 100, "0 1 target", {"task": "multilabel"}),
        (X.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("y", "")]), axis=1), ("y", ""), "a 1 a 2 y", {}),
        (
            X.assign(note=HALF, kind=pd.Categorical.from_codes(X[2], pd.Index(HALF[:2], object))),
            2,
            "0 1 2 note kind",
            {},
        ),
        (X.set_axis(pd.Index(np.arange(200) // 4, name="patient")), 2, "patient 0 1 2", {}),
    ],
)
def test_frames_and_targets_as_pandas_has_them(planned, tmp_path, data, target, columns, entry):
    planned(data, target)
    assert " ".join(saved_frame(tmp_path / "churn")) == columns
    assert entry.items() <= params(tmp_path / "churn")["datasets"]["churn"].items()


def test_threads_keep_to_their_projects_and_take_turns_in_one(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "chdir", lambda _: pytest.fail("the working directory is the caller's"))
    monkeypatch.setattr(fitting, "run_in", lambda *_: time.sleep(0.1))
    monkeypatch.setattr(fitting, "TrainedModel", lambda folder: folder.name)
    calls = [(project, name) for name in ("first", "second", "third") for project in "ab"]

    def call(project, name):
        steadfit.fit(customers(), "left", project=tmp_path / project, name=f"{project}-{name}", recipe="logistic")

    with ThreadPoolExecutor(len(calls)) as pool:
        [*pool.map(call, *zip(*calls, strict=True))]
    for project in "ab":
        assert {*params(tmp_path / project)["runs"]} == {f"{project}-{name}" for name in ("first", "second", "third")}


def test_a_failure_of_dvc_itself_is_given_as_the_cause(tmp_path):
    (tmp_path / "fails.py").write_text("raise SystemExit('ERROR: Unable to acquire lock.')")
    with mock.patch.dict(os.environ, PYTHONPATH=str(tmp_path)), pytest.raises(UserError, match="Unable to acquire"):
        run_in(tmp_path, "fails")


@pytest.mark.slow
def test_the_pipeline_finds_the_environments_commands_when_path_lacks_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "stage.py").write_text("import subprocess; subprocess.run(['steadfit', '--help'], check=True)")
    run_in(tmp_path, "stage")
    assert "usage: steadfit" in capsys.readouterr().out


@pytest.mark.parametrize("stages_run", ["in this process", long("as processes")])
def test_a_named_index_keeps_each_patient_in_one_split(tmp_path, empty_store, monkeypatch, stages_run):
    """The labels are noise, and the visits of one patient are alike."""
    if stages_run == "in this process":
        monkeypatch.setattr(fitting, "run_in", lambda folder, *command: Project(folder).run_here(*command))
    random = np.random.default_rng(0)
    patients = np.arange(60).repeat(6)
    frame = pd.DataFrame(random.normal(size=(60, 5))[patients] + random.normal(0, 0.05, (360, 5))).add_prefix("x")
    frame = frame.assign(ill=random.integers(2, size=60)[patients]).set_axis(
        pd.Index(patients + 100, name="patient_id")
    )
    project = tmp_path / "voices"
    project.mkdir()
    shutil.copy(empty_store, project)
    settings = {"recipe": "forest", "baseline": None, "seeds": [0], "model": {"trees": 20}, "split": {"folds": 3}}
    model = steadfit.fit(frame, "ill", project=project, **settings)
    assert json.loads((project / "reports/runs/voices-forest/metrics.json").read_bytes())["test"]["accuracy"] < 0.7
    assert model.feature_names_in_.tolist() == [*frame.columns[:5]] and model.n_features_in_ == 5
    assert model.predict(frame).index.equals(frame.index) and Project(project).stale() == []


def test_a_model_takes_the_frames_that_fit_does(tracked):
    frame = customers().assign(plan=HALF.str.replace("\ud83d", "?")).rename(columns={"calls": "calls a day"})
    model = trained_model(frame, "left")
    odd = frame.assign(plan=HALF).set_index("age").drop(columns="left")
    odd.columns = pd.MultiIndex.from_tuples([("calls", "a day"), ("plan", "")])
    np.testing.assert_allclose(model.predict_proba(odd), model.predict_proba(frame))
