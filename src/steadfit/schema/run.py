"""The settings of a run. Their defaults are in `conf/run.yaml` and the groups beside it."""

import json
import math
import re
from copy import deepcopy
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    RootModel,
    ValidationInfo,
    field_validator,
    model_validator,
)

from steadfit.errors import SettingError, UserError
from steadfit.files import text_hash
from steadfit.schema.base import Columns, Config, Count, Frozen, HeightWidth, Seed
from steadfit.schema.grid import Factor, as_written
from steadfit.schema.inputs import ImageInput, StoredInput, is_image
from steadfit.schema.network import PRETRAINED, PROBE

Fraction = Annotated[float, Field(ge=0, lt=1)]
SCHEDULE_LENGTHS = ("T_max", "total_steps", "epochs", "milestones")  # arguments of torch's schedulers
MIN_VALIDATION_INTERVAL = 5
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Fields that no user sets.
BETWEEN_STAGES = {"on_table", "by_task", "notes", "fold_settings", "cells", "shares_process", "teacher_settings"}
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
    bias_lr: Annotated[float, Field(gt=0)] | None = _if_given()
    linear_lr: Annotated[float, Field(gt=0)] | None = _if_given()
    sgd_momentum: Annotated[float, Field(gt=0, lt=1)] | None = _if_given()
    decay: Fraction | None = _if_given()
    rho: Fraction | None = _if_given()
    eps: Annotated[float, Field(gt=0)] | None = _if_given()


class LossSettings(Component):
    label_smoothing: Fraction | None = _if_given()
    margin: Annotated[float, Field(gt=0)] | None = _if_given()


class ScheduleSettings(Component):
    warmup: Fraction | None = _if_given()


class Plugin(Frozen):
    """A callback or a transform. Its other keys are the arguments of `_target_`."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")

    @model_validator(mode="before")
    @classmethod
    def _names_its_code(cls, given: Any) -> Any:
        if not (isinstance(given, Plugin) or (isinstance(given, dict) and "_target_" in given)):
            raise ValueError("needs the path of a class or function, as in `{_target_: networks.mine.Name}`")
        return given

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"target"})


def _unless(default: Any, **rules: Any) -> Any:
    """A field that is left out of what is stored while it has its default, as in the models from before it existed."""
    return Field(default, exclude_if=lambda value: value == default, **rules)


def seconds_in(duration: Any) -> float:
    """Reads a duration such as `90s`, `10m` or `1h30m`."""
    text = re.sub(r"\s", "", str(duration).lower())
    part = r"(\d+\.?\d*)(?:(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?|(d)(?:ays?)?)"
    seconds = sum(float(number) * SECONDS_IN["".join(unit)] for number, *unit in re.findall(part, text))
    if not (seconds and re.fullmatch(f"(?:{part})+", text)):
        raise ValueError("should be a time with its unit, such as 90s, 10m or 2h")
    return seconds


def _pixels_or_share(value: Any) -> int | float:
    if type(value) in (int, float) and 0 <= value < math.inf and (value < 1 or value == int(value)):
        return value if 0 < value < 1 else int(value)
    raise ValueError("should be a whole number of pixels, or a share of the image's side such as 0.1")


class Augment(Frozen):
    shift: Annotated[int | float, PlainValidator(_pixels_or_share)]  # in each direction
    flip: bool  # left to right
    turns: bool  # by multiples of 90°
    crop: float = Field(0, ge=0, lt=1, strict=True)  # the largest share of each side that is cut away
    rotate: float = Field(0, ge=0, le=180, strict=True)  # degrees, in each direction
    colour: float = Field(0, ge=0, lt=1, strict=True)  # the largest change of brightness, contrast and saturation
    cutout: int = _unless(0, ge=0, strict=True)  # the side of a square that is covered, in pixels
    mixup: float = _unless(0, ge=0, strict=True)  # the parameter of the beta distribution. It suits tables too.

    def of_images(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """All settings but `mixup`, with the shift in pixels for examples of this shape."""
        is_share = isinstance(self.shift, float) and is_image(shape)
        pixels = math.floor(self.shift * min(shape[:2])) if is_share else self.shift
        return self.model_dump(exclude={"mixup"}) | {"shift": pixels}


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
    max_time: str | None = _if_given()  # of the whole `train` stage
    by_fold: list[dict[str, Any]] | None = _if_given()  # for each fold, the settings in which it differs
    metric: str  # set on the dataset, since all of its runs are judged alike
    on_table: bool = False  # not a setting: whether the recipe's `for_tables` was applied
    # Not a setting: these settings with each `for_numbers` or `for_labels` applied. Only `preprocess` finds the task.
    by_task: dict[str, dict[str, Any]] = {}
    notes: list[str] = []  # not a setting: where the run departs from what its recipe's name suggests
    fold_settings: list[dict[str, Any]] = []  # not a setting: these settings with each of `by_fold` applied
    grid: list[Factor] = _unless([])  # with one, the other settings are its first cell's
    cells: list[str] = _unless([])  # not a setting: each cell's settings, as JSON, which is far quicker to read
    shares_process: bool = _unless(False)  # not a setting: whether other cells, or a student, train there too
    teacher: str | None = _if_given()  # a run whose answers this network learns
    teacher_settings: str | None = _if_given()  # not a setting: that run's, as JSON
    teacher_hash: str | None = _if_given()  # not a setting: of those, by which a model is known to be out of date

    @classmethod
    def variant_for(cls, content: dict[str, Any]) -> type["RunSettings"]:
        return NetworkRun if "optimizer" in content else TorchRun if "accelerator" in content else RunSettings

    @classmethod
    def from_json(cls, text: str) -> "RunSettings":
        content = json.loads(text)
        return cls.variant_for(content).model_validate(content)

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("repeats a seed, which would hide the variation between seeds. List each one once")
        return sorted(seeds)

    @field_validator("max_time", mode="before")
    @classmethod
    def _is_a_duration(cls, duration: Any) -> Any:
        if duration is not None:
            seconds_in(duration)
        return duration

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

    @property
    def targets(self) -> dict[str, str]:
        """Every `_target_`, by the dotted key of its block, such as `model` or `callbacks.0`."""
        blocks = {key: value for key, value in self.plain().items() if key != "by_fold"}
        flat = flatten(blocks, lists=True)
        return {key.removesuffix("._target_"): str(value) for key, value in flat.items() if key.endswith("._target_")}

    def plain(self) -> dict[str, Any]:
        """The settings as JSON values, without the fields that only pass information between stages."""
        return self.model_dump(mode="json", exclude={*BETWEEN_STAGES, "grid"})

    @property
    def of_cells(self) -> list["RunSettings"]:
        """The settings of each cell of the `grid`, and otherwise these alone."""
        return [self.from_json(cell).model_copy(update={"shares_process": True}) for cell in self.cells] or [self]

    def hash_of_cells(self, task: str) -> str:
        return text_hash(json.dumps([cell.for_task(task).plain() for cell in self.of_cells], sort_keys=True))

    @property
    def of_folds(self) -> list[Self]:
        """The settings of each fold under `by_fold`, and otherwise these alone."""
        return [self.model_validate(content) for content in self.fold_settings] or [self]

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
    transform: Plugin | None = _if_given()  # of a training batch
    callbacks: list[Plugin] = _unless([])
    ema: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = _if_given()  # the decay of the weights' average
    clip_gradients: Annotated[float, Field(gt=0, strict=True)] | None = _if_given()  # the largest norm
    accumulate: Count = _unless(1)  # the parts that a batch is taken in
    test_mirror: bool  # predict from the average of an image and its mirror image
    test_shifts: bool = _unless(False)  # and of the image moved by a pixel each way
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
    # Not a setting: for each of `targets` that is in networks/, a hash of that code.
    user_code: dict[str, str] = {}

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("needs exactly one budget: `epochs` or `steps`")
        if self.accumulate > max(1, self.batch_size // 2):
            raise ValueError(
                f"cannot take a batch of {self.batch_size} in {self.accumulate} parts, since each needs two examples. "
                "`batch_size` is the whole batch, so raise it, or lower `accumulate`"
            )
        fixed = [key for key in SCHEDULE_LENGTHS if key in self.schedule.arguments]
        if self.max_time and fixed:
            raise ValueError(
                f"has a `max_time`, which could end the training before `schedule.{fixed[0]}` is reached. "
                "Leave out one of the two. Without its length, a cosine or a cycle spans the training"
            )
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
            if any(augment.of_images(shape).values()) or self.test_mirror or self.test_shifts:
                raise UserError(
                    "`test_mirror`, `test_shifts` and all of `augment` but `mixup` need images, "
                    "but the dataset is a table."
                )
        elif augment.turns and shape[0] != shape[1]:
            raise SettingError("needs square images. Give the dataset one `image_size`.", "augment.turns")
        elif max(augment.shift, augment.cutout) >= min(shape[:2]):
            key = "augment.shift" if augment.shift > augment.cutout else "augment.cutout"
            raise SettingError(f"must be less than the image's side of {min(shape[:2])} pixels.", key)


def backbone_size(spec: ImageInput) -> tuple[int, int] | None:
    """The size to which small images are enlarged for a backbone, or None if they are large enough."""
    factor = SMALLEST_FOR_BACKBONE / max(spec.height, spec.width)
    return (round(factor * spec.height), round(factor * spec.width)) if factor > 1 else None


def flatten(settings: dict[str, Any], prefix: str = "", lists: bool = False) -> dict[str, Any]:
    """The settings under dotted keys, such as `optimizer.lr`. With `lists`, their items get keys too."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        block: Any = dict(enumerate(value)) if lists and isinstance(value, list) else value
        flat |= flatten(block, f"{prefix}{key}.", lists) if isinstance(block, dict) else {f"{prefix}{key}": value}
    return flat


def learning_rates(settings: dict[str, Any]) -> dict[str, float]:
    """Returns the settings that set a run's rate, by dotted key. A cyclic scheduler's replace the optimizer's."""
    flat = flatten(settings)
    cyclic = [key for key in ("schedule.base_lr", "schedule.max_lr") if isinstance(flat.get(key), int | float)]
    return {key: flat[key] for key in cyclic or ["optimizer.lr"]}


def as_line(values: dict[str, Any]) -> str:
    """Dotted keys as a user writes them in a run's entry: `optimizer: {lr: 0.1}`."""
    return as_written(with_values({}, values))[1:-1]


def with_values(entry: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A copy of a run's entry with these values set. Their keys may have dots."""
    changed = deepcopy(entry)
    for key, value in sorted(values.items(), key=lambda item: str(item[0]).count(".")):  # a block before its keys
        block = changed
        *parents, leaf = str(key).split(".")
        for parent in parents:
            if not isinstance(block.setdefault(parent, {}), dict):  # `optimizer: sgd`
                block[parent] = {"name": block[parent]}
            block = block[parent]
        block[leaf] = deepcopy(value)
    return changed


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
    written: dict[str, list[str]] = {}  # for each run, the dotted settings that its entry sets or inherits


class CompareSettings(Config):
    datasets: list[DatasetRuns]
