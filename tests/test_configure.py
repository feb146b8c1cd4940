import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import DIGITS, IRIS, ROOT, contents, write_params

from steadfit import paths
from steadfit.errors import UserError
from steadfit.schema import network
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.params import read_yaml
from steadfit.stages.configure.stage import configure, resolve

DATASETS = "datasets:\n  digits: {source: conf/source/digits.yaml}\n  iris: {source: conf/source/iris.yaml}\n"


def resolved(entry):
    Path("params.yaml").write_text(f"{DATASETS}runs:\n  a: {{{entry}}}\n")
    return resolve()[paths.run_config("a")]


def test_an_entry_overrides_its_recipe_which_overrides_the_defaults(workspace):
    run = resolved("dataset: digits, recipe: mnist-relu-128, epochs: 2, optimizer: {lr: 1e-3, betas: [0.8, 0.9]}")
    assert (run.epochs, run.batch_size, run.seeds) == (2, 32, [0, 1, 2])
    assert (run.optimizer.name, run.optimizer.lr, run.optimizer.eps, run.optimizer.betas) == (
        "adam",
        0.001,
        1e-7,
        (0.8, 0.9),
    )


def test_another_optimizer_starts_from_its_own_defaults(workspace):
    run = resolved("dataset: digits, recipe: mnist-relu-128, optimizer: {name: sgd, momentum: 0.9}")
    assert (run.optimizer.target, run.optimizer.lr, run.optimizer.eps) == ("torch.optim.SGD", 0.01, None)


def test_the_nearest_budget_wins(workspace):
    assert resolved("dataset: digits, recipe: mnist-softmax, epochs: 3").steps is None
    assert resolved("dataset: digits, recipe: dense, steps: 3").epochs is None


def test_a_small_dataset_gets_more_epochs_unless_the_entry_sets_them(workspace):
    assert [resolved("dataset: digits, recipe: pretrained").total_steps(per_epoch) for per_epoch in (3, 50)] == [
        81,
        250,
    ]
    assert resolved("dataset: digits, recipe: pretrained, epochs: 5").total_steps(3) == 15


def test_yaml_is_read_as_dvc_reads_it(workspace):
    run = resolved("dataset: digits, recipe: dense, seeds: [010], model: {batch_norm: no}, optimizer: {lr: 1}")
    assert (run.seeds, run.optimizer.lr, run.model.arguments["batch_norm"]) == ([10], 1.0, False)


def test_written_settings_read_back_whatever_the_order_of_keys(workspace):
    entry = {"dataset": "iris", "recipe": "dense", "epochs": 3, "optimizer": {"lr": 1e-5, "eps": 1e-9}}
    write_params(workspace, {"iris": IRIS}, {"a": entry})
    configure()
    first = contents(paths.CONFIG)
    assert RunSettings.read(paths.run_config("a")) == resolve()[paths.run_config("a")]
    write_params(workspace, {"iris": IRIS}, {"a": dict(reversed(entry.items()))})
    configure()
    assert contents(paths.CONFIG) == first


def test_a_baseline_changes_only_what_compare_reads(workspace):
    entry = {"dataset": "digits", "recipe": "dense"}
    write_params(workspace, {"digits": DIGITS}, {"a": entry, "b": dict(entry)})
    before = resolve()
    write_params(workspace, {"digits": DIGITS}, {"a": entry, "b": entry | {"baseline": "a"}})
    assert [path for path, settings in resolve().items() if settings != before[path]] == [paths.COMPARE_CONFIG]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("epoch: 3", 'runs.a.epoch is not a setting. Did you mean "epochs"?'),
        ("optimizer: {learning_rate: 1}", "runs.a.optimizer.learning_rate is not a setting. Choose from: "),
        ("lr: 0.1", "runs.a.lr is not a setting. Did you mean `optimizer: {lr: ...}`?"),
        ("model: {hiden: [3]}", 'runs.a.model.hiden is not a setting. Did you mean "hidden"?'),
        ("optimizer: {lr: -0.1}", "runs.a.optimizer.lr should be greater than 0, not -0.1."),
        ("optimizer: {lr: fast}", "runs.a.optimizer.lr should be a valid number, not 'fast'."),
        ("optimizer: {name: Adamm}", 'runs.a.optimizer.name is "Adamm", which does not exist. Did you mean "adam"?'),
        ("model: {hidden: [8, 0]}", "runs.a.model.hidden should be greater than 0, not 0."),
        ("model: {dropout: 1.5}", "runs.a.model.dropout should be less than 1, not 1.5."),
        ("model: {activation: [relu, relu, relu]}", "runs.a.model has 3 values in `activation` for 2 layers."),
        ("model: {name: cnn, channels: [4, 4, 4, 4]}", "runs.a.model: these layers shrink a 8×8 image to nothing."),
        ("seeds: 3", "runs.a.seeds should be a list, such as [0, 1, 2]."),
        ("seeds: [1, 1]", "runs.a.seeds repeats a seed"),
        ("epochs: 1, steps: 1", "runs.a needs exactly one budget"),
        ("epochs: true", "runs.a.epochs should be a number"),
        ("augment: true", "runs.a.augment needs keys of its own"),
        ("augment: {shift: 8}", "runs.a.augment.shift must be less than the image's side of 8 pixels."),
        ("baseline: a", "runs.a.baseline must name another run on the dataset digits."),
        ("metric: macro_f1", "runs.a.metric is a setting of the dataset."),
        ("optimizer: {name: sgd, nesterov: true}", "runs.a.optimizer does not work as set: Nesterov needs a"),
        ("optimizer: {fused: maybe}", "runs.a.optimizer.fused should be a valid boolean"),
        ("optimizer: {weight_decay: true}", "runs.a.optimizer.weight_decay should be a number"),
        ("optimizer: {betas: [false, 0.9]}", "runs.a.optimizer.betas should be a number"),
        ("optimizer: {eps: null}", "runs.a.optimizer.eps needs a value"),
        ("schedule: {name: cosine, warmup: null}", "runs.a.schedule.warmup needs a value"),
        ("loss: {name: hinge, margin: wide}", "runs.a.loss.margin should be a valid number"),
        ("loss: {name: hinge, margin: -1}", "runs.a.loss.margin should be greater than 0"),
        ("optimizer: muon", "runs.a.optimizer does not work as set: muon needs a network with convolutions"),
        ("model: {name: pretrained, freeze: true}, scaling: unit, optimizer: muon", "runs.a.optimizer does not work"),
        ("model: pretrained", "runs.a.scaling must be `unit`"),
    ],
)
def test_a_bad_setting_is_named(workspace, entry, message):
    with pytest.raises(UserError) as error:
        resolved(f"dataset: digits, recipe: dense, {entry}")
    assert str(error.value).startswith(f"params.yaml: {message}")


@pytest.mark.parametrize("group", ["optimizer", "loss", "schedule"])
def test_every_key_of_every_option_is_checked(workspace, group):
    keys = [(file.stem, key) for file in Path("conf", group).iterdir() for key in list(read_yaml(file))[2:]]
    assert keys
    for name, key in keys:
        with pytest.raises(UserError, match=rf"runs\.a\.{group}\.{key} should be"):
            resolved(f"dataset: digits, recipe: cnn, {group}: {{name: {name}, {key}: maybe}}")


@pytest.mark.parametrize("recipe", ["probe", "pretrained"])
def test_a_default_backbone_is_accepted_without_importing_timm(workspace, monkeypatch, recipe):
    package = find_spec("timm")
    monkeypatch.setattr(network, "find_spec", lambda name: package)
    monkeypatch.setitem(sys.modules, "timm", None)  # importing it now fails
    assert resolved(f"dataset: digits, recipe: {recipe}").model.arguments["backbone"] in network.DEFAULT_BACKBONES


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet50.a1_in1k", "resnet18", *network.DEFAULT_BACKBONES])
def test_a_known_backbone_is_accepted(workspace, monkeypatch, backbone):
    pytest.importorskip("timm")
    monkeypatch.setattr(network, "DEFAULT_BACKBONES", ())  # so that timm is asked about those too
    run = resolved(f"dataset: digits, recipe: pretrained, model: {{backbone: {backbone}}}")
    assert run.model.arguments["backbone"] == backbone


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet18.a1_ink", "net18", "resnet200.untrained", "resnet200", "classifier"])
def test_an_unknown_backbone_is_refused(workspace, backbone):
    pytest.importorskip("timm")
    with pytest.raises(UserError, match=f'runs.a.model.backbone is "{backbone}", which timm does not have'):
        resolved(f"dataset: digits, recipe: pretrained, model: {{backbone: {backbone}}}")


@pytest.mark.parametrize(
    ("datasets", "runs", "message"),
    [
        ("d: {source: conf/source/iris.yaml}", "a: {dataset: d, recipe: dence}", 'Did you mean "dense"?'),
        ("d: {source: conf/source/iris.yaml}", "a: {dataset: x, recipe: dense}", 'runs.a.dataset is "x", which does'),
        ("d: {source: conf/source/iris.yaml}", "a: {dataset: d}", "runs.a.recipe is missing."),
        ("d: {source: conf/source/iris.yaml}", "a: {dataset: d, recipe: cnn}", "the dataset is a table."),
        ("d: {source: conf/source/iris.yaml}", "My run: {dataset: d}", "runs.My run is not a usable name."),
        ("d: {source: conf/source/iris.yaml}", "1: {dataset: d}", "runs.1 is not a usable name."),
        ("d: {source: conf/source/iris.yaml}", "a: {}\n  a: {}", "params.yaml, line 5: found duplicate key"),
        ("d: {source: conf/source/iris.yaml, metric: f1}", "a: {}", "datasets.d.metric is not known."),
        ("d: {source: conf/source/iris.yaml, split: {val: 0.5, test: 0.5}}", "a: {}", "leaves nothing to train on."),
        ("d: {source: conf/source/iris.yaml, split: {val: 0}}", "a: {}", "datasets.d.split.val should be a fraction"),
        ("d: {source: conf/source/mnist.yaml, split: {test: 9}}", "a: {}", "mnist has an official test set."),
        ("d: {source: conf/source/mnist.yaml, target: y}", "a: {}", "target does not apply to a public set."),
        ("d: {source: mnist}", "a: {}", "For the public set, write conf/source/mnist.yaml"),
        ("d: {source: photos}", "a: {}", 'datasets.d.source "photos" does not exist.'),
        ("d: {source: ~/photos}", "a: {}", "starts with ~, which DVC does not expand."),
        ("d: {sorce: photos}", "a: {}", 'Did you mean "source"?'),
        ("d: {}", "a: {}", "datasets.d.source is missing."),
        ("d: {source: .}", "a: {}", "where the pipeline writes."),
    ],
)
def test_a_bad_entry_is_named(workspace, datasets, runs, message):
    Path("params.yaml").write_text(f"datasets:\n  {datasets}\nruns:\n  {runs}\n")
    with pytest.raises(UserError) as error:
        resolve()
    assert message in str(error.value)


@pytest.mark.parametrize("file", ["data/raw/pets/all.csv", "data/processed/pets/train/all.csv", "models/a/all.csv"])
def test_a_source_among_the_outputs_is_refused(workspace, file):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("a,b")
    write_params(workspace, {"pets": {"source": file}}, {"a": {"dataset": "pets", "recipe": "dense"}})
    with pytest.raises(UserError, match="Move"):
        resolve()


@pytest.mark.parametrize("file", ["data/raw/d/files.json", "data/processed/d/x.npy", "models/a/model.json"])
def test_a_users_file_with_the_name_of_an_output_is_not_overwritten(workspace, file):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text('{"class_name": "Sequential"}')
    write_params(workspace, {"d": IRIS}, {"a": {"dataset": "d", "recipe": "dense"}})
    with pytest.raises(UserError, match="is not steadfit's"):
        configure()


@pytest.mark.parametrize(
    "file", ["reports/datasets/new/index.html", "reports/runs/new/predictions.csv", "build/config/runs/new.yaml"]
)
def test_a_new_name_takes_no_report_or_settings_of_the_users(workspace, file):
    entry = {"dataset": "d", "recipe": "dense"}
    write_params(workspace, {"d": IRIS}, {"a": entry})
    configure()
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("mine")
    write_params(workspace, {"d": IRIS, "new": IRIS}, {"a": entry, "new": entry})
    with pytest.raises(UserError, match=f"{file} is not steadfit's"):
        configure()


def test_only_the_settings_of_a_removed_run_are_deleted(workspace):
    entry = {"dataset": "d", "recipe": "dense"}
    write_params(workspace, {"d": IRIS}, {"a": entry, "b": entry})
    configure()
    paths.run_config("my-copy").write_bytes(paths.run_config("b").read_bytes())
    write_params(workspace, {"d": IRIS}, {"a": entry})
    configure()
    assert sorted(contents(paths.CONFIG / "runs")) == ["a.yaml", "my-copy.yaml"]


@pytest.mark.parametrize(
    "example", [ROOT / "params.yaml", *sorted(ROOT.glob("examples/*.yaml"))], ids=lambda path: path.name
)
def test_the_shipped_settings_are_valid(workspace, example):
    Path("data/clothing").mkdir(parents=True)
    for name in ("penguins.csv", "penguins_raw.csv"):
        Path("data", name).touch()
    Path("params.yaml").write_bytes(example.read_bytes())
    runs = [settings for settings in resolve().values() if isinstance(settings, RunSettings)]
    assert len(runs) == len(read_yaml(example)["runs"])
