"""Times the fit on the best device: epochs beside a bare loop, and the time to 94% on CIFAR-10.

It needs no installed steadfit, only torch, torchvision and Lightning:  python benchmarks/gpu.py
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from steadfit.metrics.classes import ACCURACY
from steadfit.networks.augment import Augmentation
from steadfit.networks.batches import Data, batch_sizes
from steadfit.networks.checkpoint import State
from steadfit.networks.hardware import has_bf16, tune_process
from steadfit.networks.layers import Dropout, Whitening
from steadfit.networks.loop import Loop
from steadfit.networks.loop_settings import LoopSettings
from steadfit.networks.monitor import Monitor
from steadfit.networks.muon import MuonSgd
from steadfit.networks.schedules import constant, one_cycle
from steadfit.networks.torch_model import TorchModel, fit_scaling, sample
from steadfit.tasks.classification.objective import class_objective

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
GOAL = 0.94
HELD_OUT = 10  # one example in this many validates


# Composing a recipe takes Hydra, so three are written out here. A test holds their layers to those of conf/recipe/.
def mnist_sigmoid_100() -> nn.Sequential:
    hidden = [nn.Linear(784, 100), nn.Sigmoid(), nn.Linear(100, 100), nn.Sigmoid()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def mnist_cnn_20_40() -> nn.Sequential:
    layers = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(20, 40, 5), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(640, 1000), nn.ReLU(), Dropout(), nn.Linear(1000, 1000), nn.ReLU(), Dropout()]
    return nn.Sequential(*layers, nn.Linear(1000, 10))


def cifar10_best() -> nn.Sequential:
    layers: list[nn.Module] = [whitening := Whitening(3), nn.GELU()]
    widths = [whitening.out_channels, 64, 64, 256, 256, 256, 256]
    for index in range(6):
        convolution = nn.Conv2d(widths[index], widths[index + 1], 3, padding="same", bias=False)
        nn.init.dirac_(convolution.weight.data[: widths[index]])
        norm = nn.BatchNorm2d(widths[index + 1], momentum=0.4)
        norm.weight.requires_grad_(False)
        layers += [convolution, *[nn.MaxPool2d(2)] * (index % 2 == 0), norm, nn.GELU()]
    output = nn.Linear(256, 10, bias=False)
    nn.init.uniform_(output.weight, -(3**0.5) / 256, 3**0.5 / 256)
    return nn.Sequential(*layers, nn.MaxPool2d((3, 3)), nn.Flatten(), output)


def train(
    layers, x, y, epochs, batch_size, scaling="unit", mirror=False, smoothing=0.0, **settings
) -> tuple[State, TorchModel]:
    order = np.random.default_rng(0).permutation(len(y))
    val_rows, train_rows = np.split(order, [len(y) // HELD_OUT])
    per_epoch = len(batch_sizes(len(train_rows), batch_size))

    def new_model() -> TorchModel:
        network = layers()
        network.channels_last = isinstance(network[0], nn.Conv2d)
        model = TorchModel(network, x.shape[1:], mirror, shifts=mirror)
        model.mean[:], model.deviation[:] = map(torch.tensor, fit_scaling(x, train_rows, scaling))
        if isinstance(network[0], Whitening):
            network[0].fit(model.scale(torch.tensor(sample(x, train_rows))))
        return model

    new_loss = partial(nn.CrossEntropyLoss, label_smoothing=smoothing)
    objective = class_objective(new_loss, ACCURACY, np.bincount(y[train_rows], minlength=10))
    loop_settings = LoopSettings(
        **{"schedule": constant} | settings,
        batch_size=batch_size,
        steps=epochs * per_epoch,
        validate_every=per_epoch,
        keep="last",
        device=DEVICE,
    )
    data = Data(*map(torch.from_numpy, (x, y, train_rows, val_rows))).placed(DEVICE)
    loop = Loop(new_model, objective, data, loop_settings, seed=0)
    loop.run(Monitor())
    return loop.state, loop.model.to(DEVICE).eval()


def epoch_ratios(examples: int, epochs: int, repeats: int) -> None:
    """On noise of MNIST's shape, which takes as long as its digits."""
    random = np.random.default_rng(0)
    x, y = random.integers(0, 256, (examples, 28, 28, 1), np.uint8), random.integers(0, 10, examples)
    sgd, adadelta = partial(torch.optim.SGD, lr=0.01, fused=True), partial(torch.optim.Adadelta, rho=0.95, eps=1e-8)
    ours = {
        "dense": partial(train, mnist_sigmoid_100, x, y, batch_size=100, optimizer=sgd),
        "cnn": partial(train, mnist_cnn_20_40, x, y, batch_size=128, optimizer=adadelta),
    }
    with TemporaryDirectory() as folder:
        for name, array in {"x": x, "y": y, "folds": np.arange(examples)[None] < examples // HELD_OUT}.items():
            np.save(Path(folder, name), array)
        for name, fit in ours.items():
            bare = [sys.executable, Path(__file__).parent / "peers/bare_loop.py", name, folder, str(epochs)]
            fit(epochs=1)  # a warm-up, as the bare loop has
            pairs = []
            for _ in range(repeats):
                output = subprocess.check_output([*bare, str(torch.get_num_threads())], text=True)
                pairs.append((json.loads(output.partition("RESULT")[2])["fit"], fit(epochs=epochs)[0].seconds))
            theirs, mine = (median(seconds) / epochs for seconds in zip(*pairs, strict=True))
            print(f"Epoch of {fit.args[0].__name__}: {mine:.3f} s, {mine / theirs:.2f} of the bare loop's", flush=True)


def read_cifar10(folder: Path | None, split: str) -> tuple[np.ndarray, np.ndarray]:
    from torchvision.datasets import CIFAR10, ImageFolder

    cache = Path(os.environ.get("STEADFIT_CACHE", Path.home() / ".cache/steadfit"), "benchmark")
    images = ImageFolder(folder / split) if folder else CIFAR10(cache, train=split == "train", download=True)
    return np.stack([np.asarray(image) for image, _ in images]), np.array(images.targets)


def time_to_goal(folder: Path | None, budgets: list[int]) -> None:
    """Trains `cifar10-best` afresh for each budget, until validation reaches the goal. Only that model is tested."""
    x, y = read_cifar10(folder, "train")
    for epochs in budgets:
        state, model = train(
            *(cifar10_best, x, y, epochs),
            batch_size=1000,
            scaling="standard",
            mirror=True,
            optimizer=partial(
                MuonSgd, lr=0.24, momentum=0.6, bias_lr=53, linear_lr=0.01, sgd_momentum=0.85, decay=0.002
            ),
            smoothing=0.2,
            schedule=partial(one_cycle, warmup=0),
            augmentation=Augmentation(shift=2, flip=True),
            bf16=has_bf16(DEVICE),
        )
        accuracy = state.history[-1]["val_accuracy"]
        print(f"CIFAR-10, {epochs} epochs: {accuracy:.2%} on validation in {state.seconds:.1f} s", flush=True)
        if accuracy >= GOAL:
            break
    x, y = read_cifar10(folder, "test")
    outcome = f"{state.seconds:.1f} s" if accuracy >= GOAL else "not reached"
    print(f"Time to {GOAL:.0%}: {outcome}. That model scores {np.mean(model.outputs(x).argmax(1) == y):.2%} on test.")


def main(command: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="a folder with train/ and test/, instead of the download")
    parser.add_argument("--budgets", type=int, nargs="+", default=[14, 20, 40], help="CIFAR-10's epochs")
    parser.add_argument("--examples", type=int, default=60_000, help="for the epoch ratios")
    parser.add_argument("--epochs", type=int, default=3, help="for the epoch ratios")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(command)
    tune_process(torch.get_num_threads())
    print(f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else DEVICE}, torch {torch.__version__}", flush=True)
    epoch_ratios(arguments.examples, arguments.epochs, arguments.repeats)
    time_to_goal(arguments.cifar10, arguments.budgets)


if __name__ == "__main__":
    main()
