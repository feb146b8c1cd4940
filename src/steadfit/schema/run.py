"""The settings of a run. Their defaults are in `conf/run.yaml` and the groups beside it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from steadfit.errors import SettingError, UserError, at
from steadfit.metrics import Metric
from steadfit.schema.base import Columns, Config, Count, Frozen, HeightWidth, Seed
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import network_settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Component(Frozen):
    """One option of a Hydra group. Its other keys are the arguments of `_target_`."""

    model_config = ConfigDict(extra="allow")

    name: str
    target: str = Field(alias="_target_")

    @field_validator("*", mode="before")
    @classmethod
    def _is_a_value(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would take `true` for 1, and pass over a key that was left empty."""
        if value is None:
            raise ValueError("needs a value")
        is_switch = cls.model_fields[str(info.field_name)].annotation == bool | None
        if not is_switch and any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value])):
            raise ValueError("should be a number")
        return value

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "target"})


class ModelSettings(Component):
    @model_validator(mode="before")
    @classmethod
    def _checked_arguments(cls, block: Any) -> Any:
        """A built-in network's arguments are checked and spelt one way, so `dropout: 0` equals `dropout: [0.0]`."""
        if not isinstance(block, dict):
            return block
        arguments = {key: value for key, value in block.items() if key not in ("name", "_target_")}
        built_in = network_settings(block.get("_target_", ""), arguments)
        return block | built_in.model_dump(mode="json") if built_in else block


def _if_given() -> Any:
    """A key that only some options of a group have. It is checked where it is given."""
    return Field(None, exclude_if=lambda value: value is None)


class OptimizerSettings(Component):
    lr: float = Field(gt=0, strict=True)
    weight_decay: Annotated[float, Field(ge=0)] | None = _if_given()
    momentum: Fraction | None = _if_given()
    nesterov: bool | None = _if_given()
    fused: bool | None = _if_given()
    betas: tuple[Fraction, Fraction] | None = _if_given()
    adam_lr: Annotated[float, Field(gt=0)] | None = _if_given()
    rho: Fraction | None = _if_given()
    eps: Annotated[float, Field(gt=0)] | None = _if_given()


class LossSettings(Component):
    label_smoothing: Fraction | None = _if_given()
    margin: Annotated[float, Field(gt=0)] | None = _if_given()


class ScheduleSettings(Component):
    warmup: Fraction | None = _if_given()


class Augment(Frozen):
    shift: int = Field(ge=0)  # pixels, in each direction
    flip: bool  # left to right
    turns: bool  # by multiples of 90°


class EarlyStopping(Frozen):
    patience: Count | None  # validations without a new best
    target: Annotated[float, Field(gt=0)] | None  # a validation score that is good enough


class RunSettings(Config):
    """What `train` reads."""

    dataset: str
    recipe: str
    seeds: list[Seed] = Field(min_length=1)
    model: ModelSettings
    ignore: Columns = []  # beside those that the dataset ignores
    image_size: HeightWidth | None = None  # the network resizes the stored images to this
    scaling: Literal["standard", "unit", "none"]
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    loss: LossSettings
    class_weights: Annotated[Literal["auto", "balanced", "none"], BeforeValidator(lambda value: value or "none")]
    augment: Augment
    test_mirror: bool  # predict from the average of an image and its mirror image
    batch_size: Count
    epochs: Count | None
    steps: Count | None
    min_steps: Count | None = None  # raises `epochs` on a small dataset
    validate_every: Count | None  # steps. None: every epoch.
    metric: Metric | Literal["auto"]  # set on the dataset, since all of its runs are judged alike
    keep_epoch: Literal["best", "last"]
    early_stopping: EarlyStopping
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: Count  # on each node
    nodes: Count
    precision: Literal["auto", "float32", "bf16"]
    own_code: dict[str, str] = {}  # not a setting: for each group whose `_target_` is in networks/, a hash of that code

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("repeats a seed, which would hide the variation between seeds. List each one once")
        return sorted(seeds)

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("needs exactly one budget: `epochs` or `steps`")
        if self.metric != "log_loss" and (self.early_stopping.target or 0) > 1:
            raise ValueError("needs an `early_stopping.target` of at most 1, such as 0.99")
        return self

    @property
    def model_spec(self) -> ModelSpec:
        code_hash = self.own_code.get("model")
        return ModelSpec(
            target=self.model.target,
            arguments=self.model.arguments,
            mirror=self.test_mirror,
            image_size=self.image_size,
            code_hash=code_hash,
        )

    def total_steps(self, per_epoch: int) -> int:
        return self.steps or per_epoch * max(self.epochs or 0, -(-(self.min_steps or 0) // per_epoch))

    def check_input(self, shape: tuple[int, ...]) -> None:
        """Refuse examples of `shape` unless this run can train on them."""
        if self.image_size and len(shape) != 3:
            raise SettingError("needs images, but the dataset is a table.", "image_size")
        if self.ignore and len(shape) == 3:
            raise SettingError("needs a table, but the dataset holds images.", "ignore")
        if built_in := network_settings(self.model.target, self.model.arguments):
            with at("model"):
                built_in.check_input((*self.image_size, shape[2]) if self.image_size else shape)
        augment = self.augment
        if len(shape) != 3:
            if augment.shift or augment.flip or augment.turns or self.test_mirror:
                raise UserError("`augment` and `test_mirror` need images, but the dataset is a table.")
        elif augment.turns and shape[0] != shape[1]:
            raise SettingError("needs square images. Give the dataset one `image_size`.", "augment.turns")
        elif augment.shift >= min(shape[:2]):
            raise SettingError(f"must be less than the image's side of {min(shape[:2])} pixels.", "augment.shift")


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings under dotted keys, such as `optimizer.lr`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
