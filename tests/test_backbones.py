"""Recipes `probe` and `pretrained`. Most tests take timm's tiny architectures with made-up weights."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from image_samples import photo
from projects import ONE_SPLIT, long, prepare
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.image.kind import limit_for
from steadfit.models.probe import fit_head
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.networks import pretrained as backbone
from steadfit.networks.monitor import Monitor
from steadfit.networks.torch_model import TorchModel
from steadfit.schema.run import RunSettings
from steadfit.stages.download import download
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.preprocess import preprocess
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.slow

PROBE = {"dataset": "d", "recipe": "probe", "model": {"backbone": "timm/test_vit.r160_in1k"}, "image_size": 40}
TUNED = PROBE | {"recipe": "pretrained", "seeds": [0], "steps": 2}


@pytest.fixture
def made_up_weights(monkeypatch):
    def weights(name, size):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return timm.create_model(name, num_classes=0, img_size=size).state_dict()

    monkeypatch.setattr(backbone, "_published_weights", weights)


@pytest.fixture
def passes(monkeypatch, made_up_weights):
    """The size of each batch that goes through a backbone."""
    sizes, forward = [], backbone.Backbone.forward
    monkeypatch.setattr(backbone.Backbone, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x))
    return sizes


def add_photos(numbers, side=32, wrong=()):
    """Reddish and bluish ones, in turn."""
    for number in numbers:
        image = photo(number, side, side).point(
            [v // 3 + 160 * (c == 2 * (number % 2)) for c in range(3) for v in range(256)]
        )
        (folder := Path("photos", ["red", "blue"][(number + (number in wrong)) % 2])).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")


def prepared(entry, source="photos"):
    prepare({"d": {"source": source} | (ONE_SPLIT if source == "photos" else {})}, {"a": entry})
    return fitting.prepare(RunSettings.read(paths.run_config("a")), Store(paths.PROCESSED / "d"))


def first_fit(estimator, folds):
    return fitting.fit(estimator, folds, 0, 0, Monitor())[0]


def test_the_head_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 900)
    x, rows = (random.normal(size=(900, 400)) + 0.2 * y[:, None] + 5).astype(np.float32), np.arange(100, 900)
    head = fit_head(x, y, rows, 3, c=0.02)
    scaled = (x - head.mean) / head.deviation
    expected = LogisticRegression(C=0.02, tol=1e-6, max_iter=999).fit(scaled[rows], y[rows]).predict_proba(scaled)
    np.testing.assert_allclose(softmax(head.outputs(x), axis=1), expected, atol=0.01)


@pytest.mark.parametrize("count", [15, 60, 1000])
def test_few_ordinary_images_lie_past_the_limit_and_a_stray_one_does_not_move_it(count):
    samples = np.random.default_rng(0).normal(0.35, 0.06, (200, count))
    limits = np.array([limit_for(np.array([*sample, 0.95])) for sample in samples])
    assert np.mean(limits < 0.9) > 0.97
    assert 0.005 < norm.sf(limits, 0.35, 0.06).mean() < 0.03


def test_each_image_passes_once_whatever_the_seeds_folds_and_runs(untracked, untimed, passes):
    add_photos(range(40))
    prepare({"d": {"source": "photos"}}, {"a": PROBE, "b": PROBE | {"model": PROBE["model"] | {"c": 1}, "seeds": [5]}})
    for run in "ab":
        train(run)
        evaluate(run)
    assert sum(passes) == 40
    assert len(read_manifest(paths.MODELS / "a").fits) == 15
    assert json.loads(Path("reports/runs/a/metrics.json").read_text())["test"]["accuracy"] == 1
    once = 4 * read_manifest(paths.MODELS / "a").parameters
    assert once < Path("models/a/weights.safetensors").stat().st_size < 1.1 * once

    add_photos(range(40, 50))
    download("d")
    preprocess("d")
    train("b")
    assert sum(passes) == 50
    Predictor(paths.MODELS / "b").answers(Store(paths.PROCESSED / "d").x[:7])
    assert sum(passes) == 57


def test_a_probe_suspects_training_labels_and_answers_alike_everywhere(untracked, made_up_weights, monkeypatch):
    add_photos(range(80), wrong=(2, 3, 4, 5))
    store = prepared(PROBE | {"seeds": [0]})[1].store
    train("a")
    evaluate("a")
    suspects = pd.read_csv("reports/runs/a/suspects.csv")["example"][:4]
    assert set(suspects) == {"blue/2.png", "red/3.png", "blue/4.png", "red/5.png"}
    assert set(suspects) & set(store.examples["example"][store.rows("train")])

    monkeypatch.setattr(backbone, "_published_weights", lambda *_: pytest.fail("it went to the hub"))
    answers = Predictor(paths.MODELS / "a").answers(store.x[store.rows("test")])
    probabilities = np.c_[answers["p_blue"], answers["p_red"]]
    np.testing.assert_allclose(probabilities, np.exp(np.load(paths.log_probabilities("a", "test"))[0]), atol=1e-5)
    assert answers["unfamiliar"].sum() <= 2
    green, blank = store.x[:1][..., [1, 2, 1]], np.full((1, 32, 32, 3), store.x[0, 0, 0])
    assert Predictor(paths.MODELS / "a").answers(np.concatenate([green, blank]))["unfamiliar"].all()


@pytest.mark.long
def test_the_exported_probe_holds_its_backbone_once(untracked, made_up_weights):
    add_photos(range(30))
    prepare({"d": {"source": "photos"}}, {"a": PROBE | {"seeds": [0]}})
    train("a")
    export("a", Path("out"))  # which fails unless ONNX Runtime gives the same answers
    assert Path("out/model.onnx").stat().st_size < 1.5 * Path("models/a/weights.safetensors").stat().st_size


def test_a_damaged_cache_is_named(workspace, made_up_weights):
    add_photos(range(20))
    prepared(PROBE)
    next(paths.FEATURES.iterdir()).write_bytes(b"not a database" * 99)
    with pytest.raises(OSError, match=r"build.features.*safe to delete"):
        prepared(PROBE)


def test_fine_tuning_that_does_harm_gives_the_probe(workspace, made_up_weights):
    add_photos(range(60), wrong=range(0, 60, 7))
    probe = first_fit(*prepared(PROBE))
    tuned = first_fit(*prepared(TUNED | {"optimizer": {"lr": 0.5}, "steps": 1}))
    assert tuned.history[-1].val_loss > probe.val_loss
    assert (tuned.kept_step, tuned.val_score) == (0, probe.val_score)
    assert tuned.val_loss == pytest.approx(probe.val_loss, abs=1e-3)


@pytest.mark.parametrize("name", ["test_resnet", "deit_tiny_distilled_patch16_224"])
def test_a_frozen_backbone_keeps_its_weights_even_with_two_heads(workspace, made_up_weights, name):
    add_photos(range(20))
    estimator, folds = prepared(TUNED | {"model": {"backbone": name, "freeze": True}})
    loop = estimator.loop(folds[0], seed=0)
    before, after = loop.model.weights(), loop.run(Monitor())
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"network.head.weight", "network.head.bias"}


@pytest.mark.parametrize(
    ("name", "size", "used"),
    [
        ("vit_small_patch14_dinov2", (128, 224), (140, 224)),
        ("test_resnet", (50, 70), (50, 70)),
        ("levit_128s", (64, 64), (224, 224)),
        ("dla34", (96, 64), (96, 64)),
        ("dla34", (75, 100), (96, 128)),
        long("hrnet_w18_small", (112, 112), (128, 128)),
        ("bat_resnext26ts", (112, 112), (256, 256)),
        ("lambda_resnet26t", (40, 40), (40, 40)),  # which has 3-D convolutions
    ],
)
def test_a_backbone_is_given_no_more_pixels_than_it_needs(name, size, used):
    network = backbone.Backbone(name, size).eval()
    assert network.size == used
    assert TorchModel(network, (*size, 1), mirror=False)(torch.zeros(2, *size, 1)).shape == (2, network.width)


def test_trying_a_size_leaves_batch_norm_as_it_was():
    counts = [
        buffer for name, buffer in backbone.Backbone("test_resnet", (32, 32)).named_buffers() if "batches" in name
    ]
    assert counts and not any(counts)


@pytest.mark.parametrize("entry", [PROBE, TUNED], ids=["probe", "pretrained"])
def test_a_backbone_that_takes_no_size_is_refused(workspace, made_up_weights, monkeypatch, entry):
    add_photos(range(20))
    monkeypatch.setattr(timm.models.ResNet, "forward", lambda self, x: torch._assert(False, ""))
    with pytest.raises(UserError, match=r'"test_resnet" gives no vector of features .* 160×160 .* \(AssertionError\)'):
        prepared(entry | {"model": {"backbone": "test_resnet"}})


def test_a_lack_of_memory_does_not_change_a_backbones_size(monkeypatch):
    monkeypatch.setattr(timm.models.ResNet, "forward", lambda self, x: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="allocate memory"):
        backbone.Backbone("test_resnet", (50, 70))


def test_a_new_network_sees_large_photos_at_128_pixels_and_a_backbone_at_224(workspace, made_up_weights):
    add_photos(range(20), side=300)
    estimator, folds = prepared({"dataset": "d", "recipe": "dense", "model": {"hidden": []}})
    loop = estimator.loop(folds[0], seed=0)
    model, shrunk, whole = loop.model, loop.data.x, torch.tensor(folds.store.x)
    assert (whole.shape[1:3], shrunk.shape[1:3]) == ((224, 224), (128, 128))
    assert estimator.parameters == 2 * (128 * 128 * 3 + 1)
    levels = (model.scale(shrunk) - model.scale(whole)) * model.deviation[:, None, None]
    assert levels.abs().max() < 0.501
    assert prepared(PROBE | {"image_size": None})[0].extractor.network.network.size == (224, 224)


@pytest.mark.parametrize(
    "name",
    [
        *map(long, ("resnet18.a1_in1k", "mobilenetv4_conv_small", "convnext_atto.d2_in1k")),
        "vit_small_patch14_dinov2.lvd142m",
    ],
)
def test_published_backbones_learn_from_a_few_photos(workspace, test_data, name):
    with tarfile.open(test_data / "clothing.tar.gz") as archive:  # in its order: going back unpacks it all again
        photos = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    for label in ("shoes", "pants"):
        files = sorted(file for file in photos if f"/train/{label}/" in file)
        for index, file in enumerate(files[:24]):
            split = "train" if index < 10 else "val" if index < 22 else "test"
            (path := Path("clothes", split, label, f"{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(photos[file])
    try:
        estimator, folds = prepared(TUNED | {"model": {"backbone": name}, "image_size": 96, "steps": 2}, "clothes")
    except UserError as error:
        assert "could not be downloaded" in str(error)
        pytest.skip("the pretrained weights cannot be downloaded")
    fit = first_fit(estimator, folds)
    assert fit.val_score >= fit.history[0].val_score >= 0.85
    assert fit.history[-1].val_score >= 0.85
