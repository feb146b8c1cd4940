"""The settings of the built-in networks. Their defaults are in `conf/model/`."""

import math
import re
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, field_validator, model_validator

from steadfit.errors import SettingError, UserError, suggest
from steadfit.schema.base import Count, Frozen
from steadfit.schema.inputs import is_image
from steadfit.schema.model import DENSE as DENSE
from steadfit.schema.model import ModelArguments

T = TypeVar("T")

DEFAULT_BACKBONES = ("vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k")  # those of conf/model/
# How many times faster a dense ensemble's scales learn than its other weights. Saved weights rely on it.
SCALE_RATE = 3

Activation = Literal["relu", "gelu", "silu", "elu", "leaky_relu", "sigmoid", "tanh", "linear"]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Sizes = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
# One value for every layer, or a list with one for each.
ByLayer = Annotated[Sizes[T], PlainSerializer(lambda values: values[0] if len(values) == 1 else values)]


def by_layer(values: list[T], layers: int) -> list[T]:
    return values * layers if len(values) == 1 else values


class Init(Frozen):
    weights: Literal["torch", "glorot_uniform", "he_normal", "normal", "truncated_normal", "zeros", "dirac"]
    std: float = Field(gt=0)  # of `normal` and `truncated_normal`
    bias: float


class NetworkSettings(ModelArguments):
    def check_input(self, shape: tuple[int, ...]) -> None:
        if not is_image(shape):
            raise UserError("this network needs images, but the dataset is a table. Use `recipe: dense`.")


class FromScratchSettings(NetworkSettings):
    hidden: Sizes[Count]
    activation: ByLayer[Activation]
    dropout: ByLayer[Dropout]
    batch_norm: bool
    init: Init

    def _check_lengths(self, **layers: int) -> None:
        for key, count in layers.items():
            given = len(getattr(self, key))
            if given not in (1, count):
                raise ValueError(f"has {given} values in `{key}` for {count} layers. Give one value, or one per layer")


class DenseSettings(FromScratchSettings):
    # For a table's numbers. 0 turns each off.
    soft_clip: float = Field(0, ge=0, strict=True)  # the farthest from the median, in interquartile ranges
    embedding: int = Field(0, ge=0, strict=True)  # learned features for each number
    members: Count = 1  # of an ensemble that shares its layers

    @model_validator(mode="after")
    def _one_value_per_layer(self) -> Self:
        self._check_lengths(activation=len(self.hidden), dropout=len(self.hidden))
        return self

    def check_input(self, shape: tuple[int, ...]) -> None:
        if is_image(shape) and (self.soft_clip or self.embedding or self.members > 1):
            raise UserError("`soft_clip`, `embedding` and `members` need a table, but the dataset holds images.")


class CnnSettings(FromScratchSettings):
    whiten: bool
    channels: Annotated[Sizes[Count], Field(min_length=1)]
    kernel_size: ByLayer[Count]
    padding: ByLayer[Literal["same", "valid", 0, 1, 2, 3, 4, 5]]
    pool: ByLayer[Count]
    pool_type: Literal["max", "average"]
    conv_dropout: ByLayer[Dropout]
    global_pool: bool
    batch_norm_scale: bool = True  # whether batch norm learns a scale after each convolution, and not only a shift
    batch_norm_momentum: float = Field(0.1, gt=0, le=1)  # the newest batch's share in those layers' statistics
    small_output: bool = False  # the last layer has no bias, and starts at a deviation of one over its inputs

    @model_validator(mode="after")
    def _one_value_per_layer(self) -> Self:
        convs, dense = len(self.channels), len(self.hidden)
        self._check_lengths(
            kernel_size=convs, padding=convs, pool=convs, conv_dropout=convs, dropout=dense, activation=convs + dense
        )
        return self

    @property
    def convolutions(self) -> list[tuple[int, Any, int]]:
        """Each convolution's kernel size, padding and pooling."""
        depth = len(self.channels)
        kernels, pools = by_layer(self.kernel_size, depth), by_layer(self.pool, depth)
        return list(zip(kernels, by_layer(self.padding, depth), pools, strict=True))

    def side_after_convolutions(self, side: int) -> int:
        side -= self.whiten  # an unpadded 2×2 convolution
        for kernel, padding, pool in self.convolutions:
            if padding != "same":
                side += 2 * (0 if padding == "valid" else padding) - kernel + 1
            side //= pool
            if side < 1:
                return 0
        return side

    def check_input(self, shape: tuple[int, ...]) -> None:
        super().check_input(shape)
        if not self.side_after_convolutions(min(shape[:2])):
            raise UserError(
                f"these layers shrink a {shape[0]}×{shape[1]} image to nothing. "
                "Use fewer `channels`, `pool: 1`, `padding: same` or a larger `image_size`."
            )


class ResNetSettings(NetworkSettings):
    channels: Annotated[Sizes[Count], Field(min_length=1)]  # of each stage
    blocks: ByLayer[Count]  # in each stage
    activation: Activation
    batch_norm: bool
    shortcuts: bool  # without them it is a plain network of the same depth

    @model_validator(mode="after")
    def _one_value_per_stage(self) -> Self:
        if len(self.blocks) not in (1, len(self.channels)):
            sizes = f"{len(self.blocks)} values in `blocks` for {len(self.channels)} stages"
            raise ValueError(f"has {sizes}. Give one value, or one for each of `channels`")
        return self


class BackboneSettings(NetworkSettings):
    backbone: str = Field(min_length=1)

    @field_validator("backbone")
    @classmethod
    def _as_timm_spells_it(cls, name: str) -> str:
        return re.sub(r"^(hf[-_]hub:)?timm/", "", name)

    def check_backbone(self) -> None:
        """Refuses a name that timm lacks. A default is not checked, since importing timm takes seconds."""
        if self.backbone in DEFAULT_BACKBONES or find_spec("timm") is None:  # training says how to install it
            return
        import timm

        published = timm.list_pretrained()
        if not any(self.backbone in (name, name.split(".")[0]) for name in published):
            way_out = suggest(self.backbone, published, "`timm.list_pretrained()` gives the names.")
            raise SettingError(f'is "{self.backbone}", which timm does not have. {way_out}', "model.backbone")


class PretrainedSettings(BackboneSettings):
    freeze: bool
    dropout: Dropout


def _auto_or_positive(value: Any) -> Any:
    if value == "auto" or (type(value) in (int, float) and 0 < value < math.inf):
        return value if value == "auto" else float(value)
    raise ValueError("should be auto, or a number above 0")


class ProbeSettings(BackboneSettings):
    c: Annotated[float | Literal["auto"], PlainValidator(_auto_or_positive)]  # as in `logistic`


CNN, RESNET = "steadfit.networks.cnn.Cnn", "steadfit.networks.resnet.ResNet"
PRETRAINED, PROBE = "steadfit.networks.pretrained.Pretrained", "steadfit.models.probe.Probe"

# The modules that a `_target_` could name up to 0.3.0, and where they are now.
MOVED_MODULES = {
    "steadfit.models.dense": "steadfit.networks.dense",
    "steadfit.models.cnn": "steadfit.networks.cnn",
    "steadfit.models.pretrained": "steadfit.networks.pretrained",
    "steadfit.models.losses": "steadfit.networks.losses",
    "steadfit.models.muon": "steadfit.networks.muon",
    "steadfit.train.schedules": "steadfit.networks.schedules",
    "steadfit.bundle.migrations.timm_classifier": "steadfit.networks.timm_classifier",
}


def with_current_targets(text: str) -> str:
    """Settings, as YAML or JSON, with each `_target_` of an earlier release at its present path."""
    return re.sub(r"\bsteadfit(?:\.\w+)+(?=\.\w)", lambda module: MOVED_MODULES.get(module[0], module[0]), text)
