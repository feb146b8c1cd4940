from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT
from ruamel.yaml import YAML
from torch import nn

from steadfit.errors import UserError
from steadfit.models.registry import model_spec
from steadfit.networks.augment import Augmentation
from steadfit.networks.building import build_network
from steadfit.networks.cnn import Cnn
from steadfit.networks.layers import Whitening
from steadfit.networks.losses import SquaredError
from steadfit.networks.muon import MuonSgd, orthogonalise
from steadfit.networks.schedules import cosine, one_cycle
from steadfit.networks.torch_model import fit_scaling
from steadfit.schema.network import CnnSettings
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.runs import resolve_run

MNIST, CIFAR, IRIS = ((28, 28, 1), 10), ((32, 32, 3), 10), ((4,), 3)
CNN = {k: v for k, v in YAML(typ="safe").load(ROOT / "conf/model/cnn.yaml").items() if k not in ("name", "_target_")}


def built(recipe, data, **entry):
    settings, _ = resolve_run({"dataset": "d", "recipe": recipe, **entry}, {"d": DatasetFacts()})
    return build_network(model_spec(settings), *data)


@pytest.mark.parametrize(
    ("recipe", "data", "parameters"),
    [
        ("mnist-softmax-random", MNIST, 7_850),
        ("mnist-softmax", MNIST, 7_850),
        ("mnist-sigmoid-100", MNIST, 89_610),
        ("mnist-sigmoid-256", MNIST, 269_322),
        ("mnist-relu-15", MNIST, 11_935),
        ("mnist-relu-128", MNIST, 101_770),
        ("mnist-cnn-20-40", MNIST, 1_672_570),
        ("mnist-cnn-32-64", MNIST, 3_274_634),
        ("cifar10-sigmoid-100", CIFAR, 318_410),
        ("iris-8", IRIS, 87),
        ("iris-20", IRIS, 183),
        ("iris-8-8", IRIS, 159),
    ],
)
def test_the_classics_have_their_published_sizes(monkeypatch, recipe, data, parameters):
    monkeypatch.chdir(ROOT)
    assert sum(weight.numel() for weight in built(recipe, data).parameters()) == parameters
    assert f"{parameters:,} parameters" in Path(f"conf/recipe/{recipe}.yaml").read_text()


def test_layers_follow_their_settings(workspace):
    model = {"hidden": [4, 8], "activation": ["linear", "tanh"], "dropout": [0, 0.5], "batch_norm": True}
    kinds = [type(layer).__name__ for layer in built("dense", IRIS, model=model).network]
    assert kinds == ["Flatten", "Linear", "BatchNorm1d", "Linear", "BatchNorm1d", "Tanh", "Dropout", "Linear"]


def test_initialisation_follows_its_settings(workspace):
    torch.manual_seed(0)
    cut = built("mnist-cnn-32-64", MNIST).network[-4]
    assert cut.weight.abs().max() <= 0.2
    assert cut.weight.std().item() == pytest.approx(0.088, abs=0.001)  # of a normal(0, 0.1) cut at two deviations
    assert (cut.bias == 0.1).all()
    glorot = built("mnist-sigmoid-100", MNIST).network[1]
    assert glorot.weight.abs().max().item() == pytest.approx((6 / 884) ** 0.5, rel=0.001)
    assert not built("mnist-softmax", MNIST).network[1].weight.any()


@given(
    st.lists(
        st.tuples(st.integers(1, 5), st.sampled_from(["same", "valid", 2]), st.integers(1, 3)), min_size=1, max_size=3
    ),
    st.integers(2, 20),
    st.integers(2, 20),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_cnn_that_passes_the_check_takes_the_image(layers, height, width, extras):
    kernels, paddings, pools = map(list, zip(*layers, strict=True))
    arguments = CNN | {"channels": [2] * len(layers), "kernel_size": kernels, "padding": paddings, "pool": pools}
    arguments |= {"whiten": extras, "global_pool": extras, "hidden": [3]}
    try:
        CnnSettings(**arguments).check_input((height, width, 3))
    except UserError:
        with pytest.raises(RuntimeError):
            Cnn((3, 99, 99), 5, **arguments | {"global_pool": False})(torch.zeros(2, 3, height, width))
    else:
        assert Cnn((3, height, width), 5, **arguments)(torch.zeros(2, 3, height, width)).shape == (2, 5)


def test_test_time_mirroring_gives_an_image_and_its_mirror_one_answer(workspace):
    x = torch.randint(0, 256, (4, 32, 32, 3), dtype=torch.uint8)
    mirrored, plain = (built("cnn", CIFAR, test_mirror=mirror).eval() for mirror in (True, False))
    torch.testing.assert_close(mirrored(x), mirrored(x.flip(2)))
    assert not torch.allclose(plain(x), plain(x.flip(2)))


def test_test_time_shifts_add_the_image_moved_by_a_pixel_each_way(workspace):
    x = torch.randint(0, 256, (4, 32, 32, 3), dtype=torch.uint8)
    shifted, plain = (built("cnn", CIFAR, test_shifts=shifts).eval() for shifts in (True, False))
    plain.load_state_dict(shifted.state_dict())
    back, on = (torch.arange(32).add(step).clamp(0, 31) for step in (-1, 1))
    expected = plain(x) / 2 + (plain(x[:, back][:, :, back]) + plain(x[:, on][:, :, on])) / 4
    torch.testing.assert_close(shifted(x), expected)
    assert not torch.allclose(plain(x), expected)


@pytest.mark.parametrize("recipe", ["cifar10-best", "cifar10-large"])
def test_the_wide_recipes_start_as_their_settings_say(monkeypatch, recipe):
    monkeypatch.chdir(ROOT)
    network = built(recipe, CIFAR).network
    convolution = next(layer for layer in network if type(layer) is nn.Conv2d)
    x = torch.randn(1, convolution.in_channels, 5, 5)
    torch.testing.assert_close(convolution(x)[:, : x.shape[1]], x)
    norms = [layer for layer in network if isinstance(layer, nn.BatchNorm2d)]
    assert {(norm.momentum, norm.weight.requires_grad, norm.bias.requires_grad) for norm in norms} == {
        (0.4, False, True)
    }
    output = network[-1]
    assert output.bias is None and output.weight.std().item() == pytest.approx(1 / output.in_features, rel=0.05)
    parameters = sum(weight.numel() for weight in network.parameters())
    assert f"{parameters:,} parameters" in Path(f"conf/recipe/{recipe}.yaml").read_text()


def test_muon_sgd_moves_each_kind_of_weight_by_its_rule():
    torch.manual_seed(0)
    filters, linear, bias = weights = [nn.Parameter(torch.randn(shape)) for shape in ((4, 2, 3, 3), (3, 4), (4,))]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    expected = [
        2 * filters / filters.norm() - 0.1 * orthogonalise(filters.grad.flatten(1)).view_as(filters),
        linear - 1.5 * (0.02 * linear.grad + 0.01 * linear),
        bias - 1.5 * (3 * bias.grad + 0.01 * bias),
    ]
    MuonSgd(weights, lr=0.1, momentum=0.6, bias_lr=3, linear_lr=0.02, sgd_momentum=0.5, decay=0.01).step()
    torch.testing.assert_close(weights, expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 999))
def test_augmentation_agrees_with_numpy(seed):
    random = np.random.default_rng(seed)
    x = random.integers(0, 256, (6, 7, 7, 3), np.uint8)
    augmentation = Augmentation(shift=2, flip=True, turns=True)
    draws = augmentation.draw(seed, 0, len(x))
    assert (augmentation.draw(seed, 1, len(x))[:, 2] == 1 - draws[:, 2]).all()
    result = augmentation.apply(torch.tensor(x), torch.tensor(draws)).numpy()
    for image, got, (down, right, mirrored, turns) in zip(x, result, draws, strict=True):
        turned = np.rot90(image[:, ::-1] if mirrored else image, turns)
        padded = np.pad(turned, ((2, 2), (2, 2), (0, 0)), "edge")
        assert np.array_equal(got, padded[2 - down : 9 - down, 2 - right : 9 - right])


def test_no_everyday_recipe_mirrors_or_turns(monkeypatch):
    monkeypatch.chdir(ROOT)
    for recipe in ("dense", "cnn", "fast", "pretrained"):
        settings, _ = resolve_run({"dataset": "d", "recipe": recipe}, {"d": DatasetFacts()})
        assert not (settings.augment.flip or settings.augment.turns or settings.test_mirror)


def test_scaling_by_hand():
    x = np.array([[1, 5, 0], [3, 5, 0], [5, 5, 0], [7, 5, 1], [99, 99, 99]], np.float32)
    np.testing.assert_allclose(fit_scaling(x, np.arange(4), "standard"), [[4, 5, 0.25], [5**0.5, 1, 1]])
    np.testing.assert_allclose(fit_scaling(x, np.arange(4), "unit"), [[1, 5, 0], [6, 1, 1]])
    np.testing.assert_allclose(fit_scaling(np.zeros((2, 3, 3, 1), np.uint8), np.arange(2), "unit"), [[0], [255]])


def test_schedules_by_hand():
    assert [one_cycle(step, 5, 0.2) for step in range(5)] == pytest.approx([0.5, 0.875, 0.625, 0.375, 0.125])
    assert cosine(1, 3, 0) == pytest.approx(0.5)


def test_squared_error_by_hand():
    assert SquaredError(torch.tensor([1.0, 3.0]))(torch.zeros(2, 2), torch.tensor([0, 1])).item() == pytest.approx(1.0)


def test_orthogonalising_evens_out_singular_values():
    matrix = torch.randn(8, 40, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1, 8)[:, None]
    assert torch.linalg.cond(matrix) > 8
    assert torch.linalg.cond(orthogonalise(matrix)) < 2
    torch.testing.assert_close(orthogonalise(matrix.T), orthogonalise(matrix).T)


def test_whitening_leaves_uncorrelated_channels_of_unit_size():
    images = nn.functional.avg_pool2d(3 * torch.randn(200, 1, 12, 12, generator=torch.Generator().manual_seed(0)), 3, 1)
    layer = Whitening(1)
    layer.fit(images)
    outputs = layer(images)[:, :4].transpose(0, 1).flatten(1)
    torch.testing.assert_close(outputs @ outputs.T / outputs.shape[1], torch.eye(4), atol=0.01, rtol=0)
