"""The settings of a run. Their defaults are in `conf/run.yaml` and the groups beside it."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, RootModel, ValidationInfo, field_validator, model_validator

from steadfit.errors import SettingError, UserError
from steadfit.schema.base import Columns, Config, Count, Frozen, HeightWidth, Seed
from steadfit.schema.inputs import ImageInput, StoredInput, is_image
from steadfit.schema.network import PRETRAINED, PROBE

Fraction = Annotated[float, Field(ge=0, lt=1)]
MIN_VALIDATION_INTERVAL = 5
SMALLEST_FOR_BACKBONE = 112  # pixels. Published backbones see little in fewer.


class Component(Frozen):
    """One option of a Hydra group. Its other keys are the arguments of `_target_`."""

    model_config = ConfigDict(extra="allow")

    name: str
    target: str = Field(alias="_target_")

    @field_validator("*", mode="before")
    @classmethod
    def _is_a_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuses `true` for a number, which pydantic would take for 1, and a key that was left empty."""
        if value is None:
            raise ValueError("needs a value")
        is_switch = cls.model_fields[str(info.field_name)].annotation == bool | None
        if not is_switch and any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value])):
            raise ValueError("should be a number")
        return value

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "target"})


def _if_given() -> Any:
    """A field that is None by default, and is then left out of what is stored."""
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
    crop: float = Field(0, ge=0, lt=1, strict=True)  # the largest share of each side that is cut away
    rotate: float = Field(0, ge=0, le=180, strict=True)  # degrees, in each direction
    colour: float = Field(0, ge=0, lt=1, strict=True)  # the largest change of brightness, contrast and saturation


class EarlyStopping(Frozen):
    patience: Count | None  # validations without a new best
    target: Annotated[float, Field(gt=0)] | None  # a validation score that is good enough


class RunSettings(Config):
    """What `train` reads for any model. The two subclasses add what a backbone and a network need."""

    dataset: str
    recipe: str
    seeds: list[Seed] = Field(min_length=1)
    model: Component
    threshold: dict[Literal["recall", "precision", "cost"], Annotated[float, Field(gt=0, strict=True)]] | None = None
    coverage: Annotated[float, Field(ge=0.5, le=0.99, strict=True)] | None = _if_given()
    train_share: Annotated[float, Field(gt=0, le=1, strict=True)] | None = _if_given()  # of the training examples
    ignore: Columns = []  # beside those that the dataset ignores
    encoder: Annotated[str, Field(min_length=1)] | None = _if_given()  # of free text
    backbone: str | None = _if_given()  # of images beside columns
    by_fold: list[dict[str, Any]] | None = _if_given()  # for each fold, the settings in which it differs
    metric: str  # set on the dataset, since all of its runs are judged alike
    on_table: bool = False  # not a setting: whether the recipe's `for_tables` was applied
    # Not a setting: these settings with each `for_numbers` or `for_labels` applied. Only `preprocess` finds the task.
    by_task: dict[str, dict[str, Any]] = {}
    notes: list[str] = []  # not a setting: where the run departs from what its recipe's name suggests
    fold_settings: list[dict[str, Any]] = []  # not a setting: these settings with each of `by_fold` applied

    @classmethod
    def variant_for(cls, content: dict[str, Any]) -> type["RunSettings"]:
        return NetworkRun if "optimizer" in content else TorchRun if "accelerator" in content else RunSettings

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("repeats a seed, which would hide the variation between seeds. List each one once")
        return sorted(seeds)

    @field_validator("threshold", mode="before")
    @classmethod
    def _one_goal(cls, goal: Any) -> Any:
        shares = [goal[key] for key in ("recall", "precision") if key in goal] if isinstance(goal, dict) else []
        is_one = isinstance(goal, dict) and len(goal) == 1 and {*goal} < {"recall", "precision", "cost"}
        if goal is not None and not (is_one and all(isinstance(share, float) and share < 1 for share in shares)):
            raise ValueError("needs one goal, with any share below 1: {recall: 0.9}, {precision: 0.8} or {cost: 10}")
        return goal

    @property
    def has_backbone(self) -> bool:
        return self.model.target in (PRETRAINED, PROBE)

    @property
    def models(self) -> list[Component]:
        """The model, and any others that it is blended with."""
        return [self.model]

    @property
    def processes(self) -> tuple[int, int]:
        """How many processes train one model together: the devices on each node, and the nodes."""
        return 1, 1

    def plain(self) -> dict[str, Any]:
        """The settings as JSON values, without the fields that only pass information between stages."""
        return self.model_dump(mode="json", exclude={"on_table", "by_task", "notes", "fold_settings"})

    def for_task(self, task: str) -> Self:
        return self.model_validate(self.by_task[task]) if task in self.by_task else self

    def sized_for(self, spec: StoredInput) -> Self:
        """These settings with the `image_size` that suits the model, unless the run sets one."""
        return self

    def seen_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which the model is given an example that is stored in `shape`."""
        return shape

    def check_input(self, shape: tuple[int, ...]) -> None:
        """Refuses examples of `shape` unless these settings apply to them."""
        if self.ignore and is_image(shape):
            raise SettingError("needs a table, but the dataset holds images.", "ignore")


class TorchRun(RunSettings):
    """The settings of a model that runs in torch, and may resize its images."""

    image_size: HeightWidth | None = None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]

    def sized_for(self, spec: StoredInput) -> Self:
        if spec.kind != "image":
            return self
        size = backbone_size(spec) if self.has_backbone else spec.from_scratch
        return self.model_copy(update={"image_size": self.image_size or size})

    def seen_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*self.image_size, shape[2]) if self.image_size else shape

    def check_input(self, shape: tuple[int, ...]) -> None:
        super().check_input(shape)
        if self.image_size and not is_image(shape):
            raise SettingError("needs images, but the dataset is a table.", "image_size")


class NetworkRun(TorchRun):
    blend: dict[str, Component] = {}  # further models, to average with the network
    scaling: Literal["standard", "robust", "unit", "none"]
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
    max_steps: Count | None = None  # lowers it on a large one
    validate_every: Count | None  # steps. None: every epoch.
    keep_epoch: Literal["best", "loss", "last"]
    early_stopping: EarlyStopping
    devices: Count  # on each node
    nodes: Count
    precision: Literal["auto", "float32", "bf16"]
    # Not a setting: for each group whose `_target_` is in networks/, a hash of that code.
    user_code: dict[str, str] = {}

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("needs exactly one budget: `epochs` or `steps`")
        return self

    @property
    def models(self) -> list[Component]:
        return [self.model, *(self.blend[name] for name in sorted(self.blend))]

    @property
    def processes(self) -> tuple[int, int]:
        return self.devices, self.nodes

    def total_steps(self, per_epoch: int) -> int:
        if self.steps:
            return self.steps
        epochs = self.epochs or 0
        if self.max_steps:
            epochs = min(epochs, max(1, self.max_steps // per_epoch))
        return per_epoch * max(epochs, math.ceil((self.min_steps or 0) / per_epoch))

    def validation_interval(self, per_epoch: int) -> int:
        """The steps between validations. A tiny table's epoch is a step or two, too short to validate after each."""
        fewest = MIN_VALIDATION_INTERVAL if self.on_table and self.min_steps else 1
        return self.validate_every or per_epoch * math.ceil(fewest / per_epoch)

    def shrunk(self, shape: tuple[int, ...]) -> tuple[int, int, int] | None:
        """The shape at which images are kept for training and augmented, if `image_size` makes them smaller."""
        size = self.image_size
        return (*size, shape[2]) if size and size[0] * size[1] < shape[0] * shape[1] else None

    def check_input(self, shape: tuple[int, ...]) -> None:
        super().check_input(shape)
        if is_image(shape) and self.scaling == "robust":
            raise SettingError("is `robust`, which is for tables. Use `standard`.", "scaling")
        augment, shape = self.augment, self.shrunk(shape) or shape
        if not is_image(shape):
            if any(augment.model_dump().values()) or self.test_mirror:
                raise UserError("`augment` and `test_mirror` need images, but the dataset is a table.")
        elif augment.turns and shape[0] != shape[1]:
            raise SettingError("needs square images. Give the dataset one `image_size`.", "augment.turns")
        elif augment.shift >= min(shape[:2]):
            raise SettingError(f"must be less than the image's side of {min(shape[:2])} pixels.", "augment.shift")


def backbone_size(spec: ImageInput) -> tuple[int, int] | None:
    """The size to which small images are enlarged for a backbone, or None if they are large enough."""
    factor = SMALLEST_FOR_BACKBONE / max(spec.height, spec.width)
    return (round(factor * spec.height), round(factor * spec.width)) if factor > 1 else None


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings under dotted keys, such as `optimizer.lr`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class Range(Frozen):
    """A range to search. It holds only whole numbers if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("needs `low` below `high`, and above 0 with `log: true`")
        return self


class Choices(RootModel[Annotated[list[Any], Field(min_length=1)]]):
    """The values to try."""


Search = dict[str, Range | Choices]  # by dotted key, such as `optimizer.lr`; or `layers` and `width`


class DatasetRuns(Frozen):
    dataset: str
    metric: str  # or `auto`
    runs: list[str]  # in the order of `params.yaml`. There may be none.
    baselines: dict[str, str]  # of the runs that name one


class CompareSettings(Config):
    datasets: list[DatasetRuns]
