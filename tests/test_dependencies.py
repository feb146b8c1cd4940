"""Each stage in dvc.yaml depends on every package that it imports, so a change of code reruns what it may change."""

import grimp
import pytest
from projects import ROOT
from ruamel.yaml import YAML

from steadfit.tasks.registry import TASKS

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
TASK_DATA = [task.data_module.removeprefix("steadfit.") for task in TASKS.values()]  # imported by name
STARTS_IN = {
    "configure": ["stages.configure.stage"],
    "download": ["stages.download"],
    "preprocess": ["stages.preprocess", "report.dataset_page", *TASK_DATA],
    "train": ["stages.train.stage"],
    "evaluate": ["stages.evaluate.stage"],
    "compare": ["stages.compare.stage"],
}
CANNOT_CHANGE_A_RESULT = [
    *("errors", "installation", "terminal", "report.progress"),  # what is printed
    "paths",  # where files lie
    *("imports", "machine"),  # how fast the work goes
    "graph",  # serves only `export`
    "models.trained.migrations",  # a stage reads what the one before it wrote
    "tracking",  # copies results to MLflow
]


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("steadfit", cache_dir=None, exclude_type_checking_imports=True)
    for name in (f"steadfit.{name}" for name in CANNOT_CHANGE_A_RESULT):
        assert name in graph.modules
        for module in {name, *graph.find_descendants(name)}:
            graph.remove_module(module)
    return graph


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_lists_every_package_that_it_imports(stage, imports):
    starts = {f"steadfit.{name}" for name in STARTS_IN[stage]}
    modules = starts.union(*map(imports.find_upstream_modules, starts)) - {"steadfit"}
    paths = [ROOT / path for path in STAGES[stage].get("do", STAGES[stage])["deps"] if path.startswith("src/")]
    assert [path for path in paths if not path.exists()] == []
    listed = {path.with_suffix("") for path in paths}
    files = {module: ROOT.joinpath("src", *module.split(".")) for module in modules}
    missing = {module for module, file in files.items() if listed.isdisjoint([file, *file.parents])}
    assert not missing, f"In dvc.yaml, {stage} lacks {', '.join(sorted(missing))}"
