"""Each stage in dvc.yaml depends on the source that decides its result."""

import grimp
import pytest
from projects import ROOT
from ruamel.yaml import YAML

from steadfit.train.stage import TRAINING_CODE

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]


@pytest.mark.parametrize(
    ("stage", "module"),
    [
        ("configure", "configure.stage"),
        ("download", "sources.download"),
        ("preprocess", "preprocess.stage"),
        ("preprocess", "report.dataset_page"),
        ("train", "train.stage"),
        ("evaluate", "evaluate.stage"),
        ("compare", "compare.stage"),
    ],
)
def test_a_stage_depends_on_all_the_source_that_decides_its_result(stage, module):
    definition = STAGES[stage]
    listed = [
        path.removeprefix("src/").removesuffix(".py").replace("/", ".")
        for path in definition.get("do", definition)["deps"]
    ]
    harmless = [
        f"steadfit.{name}"
        for name in ("errors", "hashes", "imports", "installation", "paths", "machine", "report.progress", "tracking")
    ]
    graph = grimp.build_graph("steadfit", cache_dir=None)
    for name in harmless:
        for part in {name, *graph.find_descendants(name)}:
            graph.remove_module(part)
    for imported in graph.find_upstream_modules(f"steadfit.{module}") - {"steadfit"}:
        assert any(f"{imported}.".startswith(f"{package}.") for package in listed), imported


def test_dvc_passes_over_only_such_source_as_no_stage_imports():
    ignored = [line for line in (ROOT / ".dvcignore").read_text().splitlines() if line.startswith("/src/")]
    graph = grimp.build_graph("steadfit", cache_dir=None)
    used = {name for stage in ("train", "evaluate") for name in graph.find_upstream_modules(f"steadfit.{stage}.stage")}
    modules = {path.removeprefix("/src/").removesuffix(".py").replace("/", ".") for path in ignored}
    assert modules and modules <= graph.modules - used


def test_a_checkpoint_is_tied_to_all_the_source_of_the_train_stage():
    listed = [path.removeprefix("src/steadfit/") for path in STAGES["train"]["do"]["deps"] if path.startswith("src/")]
    assert {path.split("/")[0] for path in listed} <= set(TRAINING_CODE)
