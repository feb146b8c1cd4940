import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT

from steadfit.errors import UserError
from steadfit.models.registry import check_input, model_spec
from steadfit.networks.building import build_network, load_network
from steadfit.networks.dense import MAX_EMBEDDED, Dense
from steadfit.networks.torch_model import TorchModel, fit_scaling
from steadfit.networks.without_torch import DenseArrays
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.runs import resolve_run
from steadfit.tasks.classification.objective import SmoothedCrossEntropy

PLAIN = {
    "hidden": [8],
    "activation": "relu",
    "dropout": 0,
    "batch_norm": False,
    "init": {"weights": "torch", "std": 0.1, "bias": 0},
}


@pytest.fixture(autouse=True)
def _in_the_project(monkeypatch):
    monkeypatch.chdir(ROOT)


def table(rows=200):
    """A number, a yes/no column, a number with a heavy tail, and a number that is mostly zero."""
    random = np.random.default_rng(0)
    rare = random.exponential(1000, rows) * (random.random(rows) < 0.1)
    columns = [random.normal(50, 10, rows), random.random(rows) < 0.1, random.lognormal(0, 2, rows), rare]
    return np.stack(columns, 1).astype(np.float32)


def settings_of(is_table=True, **entry):
    return resolve_run({"dataset": "d", "recipe": "dense", **entry}, {"d": DatasetFacts(is_table=is_table)})[0]


def prepared(x, **entry):
    """The recipe's classifier as training starts it, and its spec."""
    settings = settings_of(**entry)
    torch.manual_seed(0)
    classifier = build_network(model_spec(settings), x.shape[1:], 3)
    mean, deviation = fit_scaling(x, np.arange(len(x)), settings.scaling)
    classifier.mean.copy_(torch.tensor(mean))
    classifier.deviation.copy_(torch.tensor(deviation))
    classifier.network.prepare(classifier.scale(torch.tensor(x)))
    return classifier.eval(), model_spec(settings)


def test_robust_scaling_uses_the_quartiles_of_the_training_rows():
    x = np.array([[1, 0, 0], [2, 0, 0], [3, 1, 0], [4, 0, 0], [1e9, 0, 10], [-7, 5, 99]], np.float32)
    centre, spread = fit_scaling(x, np.arange(5), "robust")
    assert centre.tolist() == [3, 0.2, 0]
    assert spread.tolist() == [2, 1, 4]  # the last is the deviation, since its quartiles are equal


def test_only_numbers_are_embedded():
    classifier, _ = prepared(table())
    layer = classifier.network[0]
    x = classifier.scale(torch.tensor(table()))
    assert layer.columns.tolist() == [0, 2, 3]
    assert layer(x).shape == (200, 4 + 3 * layer.embedding)
    assert torch.equal(layer(x)[:, 1], x[:, 1])
    assert classifier.first_layer() is None


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=2, max_size=10))
def test_the_soft_clip_is_bounded_and_keeps_the_order(values):
    network = Dense((1,), 2, **PLAIN, soft_clip=3)
    network.prepare(torch.tensor([[6.0], [9], [10], [11], [50]]))  # the median is 10, and the quartiles are 2 apart
    clipped = network[0](torch.tensor(sorted(values))[:, None]).flatten()
    assert (clipped - 10).abs().max() <= 6 + 1e-5
    assert clipped.diff().min() >= -1e-5
    assert network[0](torch.tensor([[18.0]])).item() == pytest.approx(10 + 2 * 4 / (5 / 3))


def test_unscaled_numbers_are_not_clipped_away():
    x = table()
    classifier, _ = prepared(x, scaling="none")
    clipped = classifier.network[0](torch.tensor(x))[:, 0].detach().numpy()
    assert np.median(np.abs(clipped - x[:, 0])) < 0.5


@pytest.mark.parametrize(
    "model",
    [{}, {"hidden": []}, {"embedding": 0}, {"soft_clip": 0}, {"members": 1}, {"hidden": [5, 6, 7], "batch_norm": True}],
)
@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1]])
def test_a_saved_network_is_rebuilt_from_its_arrays(model, columns):
    x = table()[:, columns]
    classifier, spec = prepared(x, model=model)
    arrays = {name: tensor.numpy() for name, tensor in classifier.state_dict().items()}
    assert np.array_equal(load_network(spec, x.shape[1:], 3, arrays).outputs(x), classifier.outputs(x))


def test_resuming_keeps_the_weights_that_the_optimizer_holds():
    classifier, _ = prepared(table())
    before = list(classifier.parameters())
    classifier.load_state_dict(classifier.state_dict())
    assert all(old is new for old, new in zip(before, classifier.parameters(), strict=True))


def test_no_hidden_layer_is_linear_in_the_clipped_inputs():
    classifier, _ = prepared(table(), model={"hidden": []})
    clipped = classifier.network[0](classifier.scale(torch.tensor(table()))).numpy()
    expected = clipped @ classifier.first_layer().T + classifier.network[-1].bias.detach().numpy()
    assert classifier.outputs(table()) == pytest.approx(expected, abs=1e-5)


def test_the_ensemble_averages_the_probabilities_of_the_members_that_train():
    torch.manual_seed(0)
    network = Dense((4,), 3, **PLAIN, members=3)
    x, layers = torch.randn(60, 4), torch.nn.Sequential(*list(network)[1:])
    each = torch.stack([layers(x * signs) for signs in network[0].scales.sign()])
    assert torch.allclose(network.eval()(x).exp(), each.softmax(2).mean(0), atol=1e-6)
    matches = torch.isclose(network.train()(x), each, atol=1e-6).all(2)  # (members, n)
    assert matches.any(0).all()
    assert matches.any(1).all()
    assert TorchModel(network, (4,), mirror=False).first_layer() is None


def test_an_ensemble_gives_one_row_of_features_for_each_example():
    x = table()
    classifier, spec = prepared(x, model={"hidden": [8], "members": 4})
    arrays = {name: tensor.numpy() for name, tensor in classifier.weights().items()}
    in_numpy = DenseArrays(spec, x.shape[1:], 3, arrays)
    outputs, features = in_numpy.outputs_and_features(x)
    assert outputs == pytest.approx(classifier.outputs(x), abs=1e-5)
    by_member = classifier.network[0](classifier.scale(torch.tensor(x)))
    for layer in list(classifier.network)[1:-1]:
        by_member = layer(by_member)
    assert features == pytest.approx(by_member.view(len(x), 4, 8).mean(1).detach().numpy(), abs=1e-5)
    assert len(classifier.outputs_and_features(x)[1]) == len(x)


def test_a_very_wide_table_gets_no_embeddings():
    x = np.random.default_rng(0).normal(size=(20, MAX_EMBEDDED + 1)).astype(np.float32)
    assert prepared(x, model={"members": 1})[0].first_layer().shape[1] == MAX_EMBEDDED + 1


def test_without_the_new_keys_the_network_is_the_plain_one():
    network = Dense((4,), 3, **PLAIN)
    weights, random_state = list(network.parameters()), torch.get_rng_state()
    network.prepare(torch.tensor(table()))
    assert list(network.state_dict()) == ["1.weight", "1.bias", "3.weight", "3.bias"]
    assert all(old is new for old, new in zip(weights, network.parameters(), strict=True))
    assert torch.equal(torch.get_rng_state(), random_state)


def test_images_are_refused():
    with pytest.raises(UserError, match="need a table"):
        check_input(settings_of(is_table=False, model={"embedding": 4}), (8, 8, 1))


@pytest.mark.slow
def test_onnx_gives_the_same_logits():
    import onnxruntime

    from steadfit.graph import Graph

    x = table()
    classifier, _ = prepared(x)
    x[0, [0, 2, 3]] = 1e15
    graph = Graph()
    graph.input("x", np.float32, 4)
    graph.output(classifier.add_to(graph, "x"), np.float32, 3)
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    for rows in (x, x[:1]):
        (logits,) = session.run(None, {"x": rows})
        assert logits == pytest.approx(classifier.outputs(rows), abs=1e-5)


def test_label_smoothing_leaves_a_very_rare_class_as_rare_as_it_is():
    labels = torch.tensor([0] * 999 + [1])
    plain = torch.nn.CrossEntropyLoss(label_smoothing=0.01)

    def pull_on_the_true_shares(loss):
        logits = torch.tensor([0.999, 0.001]).log().requires_grad_()
        loss(logits.expand(1000, 2), labels).backward()
        return logits.grad.abs().max()

    assert pull_on_the_true_shares(SmoothedCrossEntropy(plain, labels.bincount())) < 1e-6
    assert pull_on_the_true_shares(plain) > 1e-3
