"""`extends` and `grid` resolve to what a user would have written by hand."""

import pytest
from projects import IRIS, write_params

from steadfit import paths
from steadfit.errors import UserError
from steadfit.stages.configure.stage import resolve

BASE = {"dataset": "d", "recipe": "dense", "epochs": 15, "model": {"hidden": [8], "dropout": 0.2}}
BASE |= {"optimizer": {"name": "adamw", "lr": 0.02}, "threshold": {"recall": 0.9}}
STUDY = BASE | {"grid": {"model.activation": ["relu", "tanh"], "optimizer": ["adam", "sgd"]}}


@pytest.fixture
def resolved(workspace):
    def resolve_runs(**runs):
        write_params(workspace, {"d": IRIS, "e": IRIS}, runs)
        files = resolve()
        return {run: files[paths.run_config(run)] for run in runs} | {"compare": files[paths.COMPARE_CONFIG]}

    return resolve_runs


def without(entry, *keys):
    return {key: value for key, value in entry.items() if key not in keys}


@pytest.mark.parametrize(
    ("changes", "by_hand"),
    [
        ({}, BASE),
        ({"dataset": "e"}, BASE | {"dataset": "e"}),
        ({"model": {"hidden": [4]}}, BASE | {"model": {"hidden": [4], "dropout": 0.2}}),
        ({"optimizer": "adamw"}, BASE),
        ({"optimizer": "sgd"}, BASE | {"optimizer": "sgd"}),
        ({"steps": 7}, without(BASE, "epochs") | {"steps": 7}),
        ({"threshold": {"cost": 4}}, BASE | {"threshold": {"cost": 4}}),
        ({"threshold": None}, without(BASE, "threshold")),
        ({"recipe": "forest"}, {"dataset": "d", "recipe": "forest", "threshold": {"recall": 0.9}}),
    ],
)
def test_an_extended_entry_equals_one_that_is_written_out(resolved, changes, by_hand):
    found = resolved(child={"dataset": "d", "extends": "base"} | changes, base=BASE, by_hand=by_hand)
    assert found["child"] == found["by_hand"]


def test_a_chain_inherits_all_but_the_baseline(resolved):
    middle = {"dataset": "d", "extends": "base", "epochs": 3, "baseline": "base"}
    found = resolved(last={"dataset": "d", "extends": "middle", "seeds": [4]}, middle=middle, base=BASE)
    assert (found["last"].epochs, found["last"].seeds, found["last"].optimizer.lr) == (3, [4], 0.02)
    assert found["compare"].datasets[0].baselines == {"middle": "base"}


def test_the_cells_are_all_combinations_and_setting_a_factor_ends_it(resolved):
    child = {"dataset": "d", "extends": "study"}
    found = resolved(
        study=STUDY,
        elsewhere=child | {"dataset": "e", "optimizer": {"lr": 0.5}},
        row=child | {"model": {"activation": "tanh"}},
        cell=child | {"model": {"activation": "tanh"}, "optimizer": "adam"},
        nested=BASE | {"grid": {"model": {"activation": ["relu", "tanh"]}, "optimizer": ["adam", "sgd"]}},
    )
    cells = found["study"].of_cells
    assert [(cell.model.arguments["activation"], cell.optimizer.name) for cell in cells] == [
        ("relu", "adam"),
        ("relu", "sgd"),
        ("tanh", "adam"),
        ("tanh", "sgd"),
    ]
    assert found["nested"] == found["study"]
    assert [cell.plain() for cell in found["row"].of_cells] == [cell.plain() for cell in cells[2:]]
    assert not found["cell"].grid and found["cell"].plain() == cells[2].plain()
    assert found["elsewhere"].grid == found["study"].grid


def test_beside_a_grid_of_recipes_each_kind_of_model_gets_the_keys_that_suit_it(resolved):
    study = {"dataset": "d", "epochs": 3, "model": {"hidden": [4]}, "grid": {"recipe": ["dense", "forest"]}}
    found = resolved(study=study, cell={"dataset": "d", "extends": "study", "recipe": "forest"})
    network, forest = found["study"].of_cells
    assert (network.epochs, network.model.arguments["hidden"]) == (3, [4]) and forest.plain() == found["cell"].plain()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"extends": "bse"}, 'runs.a.extends must name one other run. Did you mean "base"'),
        ({"extends": ["base"]}, "runs.a.extends must name one other run"),
        ({"extends": "a"}, "goes in a circle: a extends a"),
        ({"extends": "base", "dataset": None}, "runs.a.dataset is missing"),
        ({"extend": "base"}, 'Did you mean "extends"'),
        ({"grid": ["epochs"]}, "runs.a.grid needs settings"),
        ({"grid": {"epochs": 3}}, "runs.a.grid.epochs needs a list of values"),
        ({"grid": {"epochs": []}}, "runs.a.grid.epochs needs a list of values"),
        ({"grid": {"epochs": [1, 2, 1]}}, "has 1 twice"),
        ({"grid": {"optimizer.lr": [1], "optimizer": {"lr": [2]}}}, "runs.a.grid.optimizer.lr is there twice"),
        ({"grid": {"augment": [{}, {"mixup": 1}]}}, "which sets nothing"),
        ({"grid": {"seeds": [[0], [1]]}}, "runs.a.grid.seeds cannot be a factor"),
        ({"grid": {"threshold.recall": [0.8, 0.9]}}, "cannot be a factor, since it sets the measure"),
        ({"grid": {"image_size": [8, 16]}}, r"needs images.*the grid's cell \{image_size: 8\}"),
        ({"grid": {"model.activaton": ["relu"]}}, 'Did you mean "activation"'),
        ({"grid": {"optimizer.lr": [0.1, -1]}}, r"optimizer.lr should be greater.*cell \{optimizer.lr: -1\}"),
        ({"grid": {"recipe": ["dense", "forest"], "epochs": [1, 2]}}, "epochs applies to networks only"),
        ({"grid": {"epochs": [1, 2]}, "max_time": "1m"}, "max_time cannot be combined with `grid`"),
        ({"grid": {"epochs": [1, 2]}, "devices": 2}, "leave out `devices`"),
        ({"grid": {"epochs": [1, 2]}, "search": {"epochs": [1]}}, "cannot be tuned"),
        ({"grid": {key: [*range(1, 1001)] for key in ("epochs", "batch_size", "ema")}}, "1,000,000,000 cells.*is 100"),
    ],
)
def test_mistakes_are_named(resolved, entry, message):
    with pytest.raises(UserError, match=message):
        resolved(a={"dataset": "d", "recipe": "dense"} | entry, base=BASE)


def test_check_gives_the_number_of_fits(workspace, command):
    write_params(workspace, {"d": IRIS | {"split": {"folds": 4}}}, {"base": BASE, "study": STUDY})
    assert command("check") == "study: 4 cells × 3 seeds × 4 folds = 48 fits\n"
