"""A published backbone with a new last layer, to be fine-tuned. Training starts from the probe's last layer."""

import math
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.errors import UserError, require_extra, without_password
from steadfit.schema.network import BackboneSettings, PretrainedSettings

Size = tuple[int, int]

SMALLEST_SIZE = 0.01  # so that weights which start near zero still move
SPREAD = 0.175  # the deviation of the patches' weights, as a share of the image's side
STRIDE = 32  # most backbones halve an image five times, and some need each halving to be exact
WEIGHT_FILES = ("model.safetensors", "open_clip_model.safetensors")  # as timm and OpenCLIP publish them


class Pretrained(nn.Module):
    channels_last = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, input_shape: tuple[int, int, int], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        settings = PretrainedSettings(**arguments)
        self.backbone = Backbone(settings.backbone, input_shape[1:]).eval().requires_grad_(not settings.freeze)
        self.seen_shape = self.backbone.seen_shape
        width = self.backbone.width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.dropout = nn.Dropout(settings.dropout)
        self.head = nn.Linear(width, num_classes)

    def prepare(self, sample: Tensor) -> None:
        self.backbone.load_published()

    @torch.no_grad()
    def start_from(self, mean: np.ndarray, deviation: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> None:
        """Sets the last layer to this linear model of the standardised features."""
        self.mean.copy_(torch.tensor(mean))
        self.deviation.copy_(torch.tensor(deviation))
        self.head.weight.copy_(torch.tensor(weights))
        self.head.bias.copy_(torch.tensor(bias))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each layer's learning rate is in proportion to its weights, whose size differs tenfold between backbones."""
        by_power: dict[int, list[nn.Parameter]] = {}
        for weight in self.parameters():
            if weight.requires_grad:
                size = max(weight.detach().square().mean().sqrt().item(), SMALLEST_SIZE)
                by_power.setdefault(round(math.log2(size)), []).append(weight)
        return [{"params": weights, "factor": 2.0**power} for power, weights in sorted(by_power.items())]

    def unstandardised(self, features: Tensor) -> Tensor:
        """Returns the backbone's raw features, for the `unfamiliar` flag. Centring hides what familiar images share."""
        return features * self.deviation + self.mean

    def train(self, mode: bool = True) -> Self:
        """The backbone keeps batch norm's published statistics. Those of a few new images would undo the probe."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        features = (self.backbone(x).float() - self.mean) / self.deviation  # (n, width)
        return self.head(self.dropout(features))  # (n, classes)


class Backbone(nn.Module):
    """Takes pixels in 0–1 and applies the published normalisation. Building it needs no connection."""

    channels_last = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, size: Size) -> None:
        super().__init__()
        require_extra("pretrained")
        BackboneSettings(backbone=name).check_backbone()  # timm would also load from a path or an address
        self.name = name
        self.patch = _patch_size(name)
        size = _rounded_up(size, self.patch or 1)
        self.layers = _create(name, size if self.patch else None, pretrained=False)
        published = self.layers.pretrained_cfg
        self.register_buffer("mean", torch.tensor(published["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(published["std"]).view(-1, 1, 1))
        published_size = tuple(published["input_size"][1:])
        if self.patch:
            sizes = [size]
        elif published.get("fixed_input_size"):
            sizes = [published_size]
        else:
            sizes = [size, _rounded_up(size, STRIDE), published_size]
        self.size, self.width = self._first_that_works(sizes)
        self.seen_shape = (len(self.mean), *self.size)

    @torch.no_grad()
    def _first_that_works(self, sizes: list[Size]) -> tuple[Size, int]:
        """Returns that size and the number of features. timm does not record which sizes a network takes."""
        self.eval()
        try:
            for size in dict.fromkeys(sizes):
                try:
                    _, width = self._features(torch.zeros(1, len(self.mean), *size)).shape
                    return size, width
                except Exception as error:  # timm's networks refuse a size in many ways
                    if isinstance(error, MemoryError) or "allocate memory" in str(error):
                        raise  # the size, and with it the answers, must not depend on the machine
                    cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
        finally:
            self.train()  # which also makes a network forget what it has cached of its untrained weights
        raise UserError(
            f'The backbone "{self.name}" gives no vector of features for an image of {size[0]}×{size[1]} pixels. '
            f"Choose another `model.backbone`. ({cause})"
        )

    def load_published(self) -> None:
        """Only training calls this, since a saved model holds all its weights."""
        self.layers.load_state_dict(_published_weights(self.name, self.size if self.patch else None))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            x = nn.functional.interpolate(x, self.size, mode="bicubic")
        return self._features((x - self.mean) / self.deviation)  # a grey image broadcasts to three channels

    def _features(self, x: Tensor) -> Tensor:
        if not (self.patch and self.layers.num_prefix_tokens):
            return self.layers(x)
        tokens = self.layers.forward_features(x)  # (n, class token and registers + patches, width)
        weights = _central_weights(*self.layers.patch_embed.grid_size).to(tokens)
        return torch.cat([tokens[:, 0], weights @ tokens[:, self.layers.num_prefix_tokens :]], 1)


def _rounded_up(size: Size, step: int) -> Size:
    return size[0] + -size[0] % step, size[1] + -size[1] % step


def _central_weights(rows: int, columns: int) -> Tensor:
    """Returns weights for a mean of the patches that favours the middle, where the subject usually is."""
    down, across = (((torch.arange(count) + 0.5) / count - 0.5) / SPREAD for count in (rows, columns))
    return (-(down[:, None] ** 2 + across**2) / 2).flatten().softmax(0)


@lru_cache
def _patch_size(name: str) -> int | None:
    """Returns None unless it is a plain vision transformer, which can be built for any whole number of patches."""
    from timm.layers import PatchEmbed
    from timm.models import Eva, VisionTransformer

    with torch.device("meta"):
        layers = _create(name, None, pretrained=False)
    is_plain = isinstance(layers, VisionTransformer | Eva) and isinstance(layers.patch_embed, PatchEmbed)
    return layers.patch_embed.patch_size[0] if is_plain else None


def _create(name: str, size: Size | None, pretrained: bool, **options: Any) -> Any:
    import timm

    return timm.create_model(name, pretrained, num_classes=0, img_size=size, **options)  # it drops what is None


@lru_cache(maxsize=1)
def _published_weights(name: str, size: Size | None) -> dict[str, Tensor]:
    # Hugging Face asks its server even about cached weights, and a proxy's error stops it. So timm is given the file.
    file = _cached_file(name)
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        with torch.random.fork_rng(devices=[]):
            return _create(name, size, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
    except Exception as error:  # Hugging Face lets its HTTP library's errors through, and those vary by release
        cause = without_password(f"{type(error).__name__}: {error}".splitlines()[0])
        raise UserError(
            f'The weights of "{name}" could not be downloaded from huggingface.co. '
            f"Check the connection and any proxy, and run again. ({cause})"
        ) from None


def _cached_file(name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache
    from timm import get_pretrained_cfg

    repository = get_pretrained_cfg(name).hf_hub_id
    found = (try_to_load_from_cache(repository, file) for file in WEIGHT_FILES if repository)
    return next((path for path in found if isinstance(path, str)), None)
