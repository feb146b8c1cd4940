import re
from pathlib import Path

import pytest
from handmade import spoil_test_rows
from projects import IRIS, Project, mlflow_client, prepare, runs_named, write_params
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.bundle.loader import read_manifest
from steadfit.configure.stage import resolve
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.train.stage import train
from steadfit.tune import study
from steadfit.tune.study import tune

RUN = {"dataset": "d", "recipe": "iris-8", "seeds": [0], "epochs": 10}


def trial_numbers(output):
    return [int(number) for number in re.findall(r"^Trial (\d+):", output, re.MULTILINE)]


def test_a_study_prunes_resumes_and_prints_an_entry_that_reproduces_its_best(tracked, monkeypatch, capsys):
    prepare({"d": IRIS}, {"a": RUN})
    spoil_test_rows(Store(paths.PROCESSED / "d"))
    run_trial = study.run_trial

    def stop_at_the_fifth(one, *arguments):
        if one.number == 4:
            raise KeyboardInterrupt
        return run_trial(one, *arguments)

    monkeypatch.setattr(study, "run_trial", stop_at_the_fifth)
    with pytest.raises(KeyboardInterrupt):
        tune("a", 12)
    assert runs_named(mlflow_client(tracked), "tune-a")[0].info.status == "KILLED"
    tune("a", 12)
    output = capsys.readouterr().out
    assert trial_numbers(output) == [0, 1, 2, 3, *range(5, 13)]
    assert "pruned: it fell behind" in output

    client = mlflow_client(tracked)
    (parent,) = runs_named(client, "tune-a")
    assert (
        len(client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")) == 12
    )
    prepare({"d": IRIS}, {"a": RUN} | YAML(typ="safe").load(output.split("`dvc repro`:")[1]))
    scores = {}
    for run in ("a", "a-tuned"):
        train(run)
        scores[run] = read_manifest(paths.MODELS / run).fits[0].kept.val_score
    assert scores["a-tuned"] == parent.data.metrics["kept_val_score"] > scores["a"]


def test_a_cross_validated_dataset_is_refused_with_a_line_that_works(workspace):
    prepare({"d": IRIS | {"split": {"folds": 3}}}, {"a": RUN})
    with pytest.raises(UserError, match="cross-validated") as error:
        tune("a", 1)
    write_params(Path(), {"d": IRIS | YAML(typ="safe").load(str(error.value).split(":  ")[-1])}, {"a": RUN})
    assert resolve()[paths.dataset_config("d")].split.folds == 1


def test_workers_share_a_study(tracked, capsys):
    search = {"optimizer.lr": {"low": 0.001, "high": 0.1, "log": True}, "model.hidden": [[4, 8], [9, 9]]}
    prepare({"d": IRIS}, {"a": RUN | {"search": search}})
    workers = [Project(tracked).start("steadfit", "tune", "a", "--trials", "6") for _ in range(2)]
    outputs = [worker.communicate()[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    numbers = sorted(trial_numbers("".join(outputs)))
    assert numbers in (list(range(6)), list(range(7)))  # both may have begun a last one
    assert len(runs_named(mlflow_client(tracked), "tune-a")) == 1


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"optimizer.lrr": [1]}, 'search.optimizer.lrr is not a setting. Did you mean "optimizer.lr"?'),
        ({"optimizer.lr": {"low": 1, "high": 0.1}}, "search.optimizer.lr needs `low` below `high`"),
        ({"optimizer.lr": {"low": -1, "high": 0.1}}, "That value is in search.optimizer.lr."),
        ({"width": [0.5]}, "search.width needs whole numbers"),
        ({"epochs": 5}, "search.epochs should be a list"),
    ],
)
def test_a_bad_search_is_named(workspace, search, message):
    write_params(Path(), {"d": IRIS}, {"a": RUN | {"search": search}})
    with pytest.raises(UserError, match=re.escape(message)):
        resolve()
