"""The settings of a run. Their defaults are in `conf/run.yaml` and the groups beside it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from steadfit.errors import SettingError, UserError, at
from steadfit.metrics import Metric
from steadfit.schema.base import Columns, Config, Count, Frozen, HeightWidth, Seed
from steadfit.schema.estimators import ESTIMATORS
from steadfit.schema.inputs import ImageInput
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import PRETRAINED, PROBE, network_settings

Fraction = Annotated[float, Field(ge=0, lt=1)]
MIN_VALIDATION_INTERVAL = 5
# The keys that also apply where the model is no network.
GENERAL_KEYS = {"dataset", "recipe", "seeds", "model", "metric", "ignore", "threshold"}
PROBE_KEYS = GENERAL_KEYS | {"image_size", "accelerator"}
SMALLEST_FOR_BACKBONE = 112  # pixels. Published backbones see little in fewer.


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
        """A built-in model's arguments are checked and spelt one way, so `dropout: 0` equals `dropout: [0.0]`."""
        if not isinstance(block, dict):
            return block
        arguments = {key: value for key, value in block.items() if key not in ("name", "_target_")}
        target = block.get("_target_", "")
        built_in = (
            ESTIMATORS[target][1].model_validate(arguments)
            if target in ESTIMATORS
            else network_settings(target, arguments)
        )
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
    crop: float = Field(0, ge=0, lt=1, strict=True)  # the largest share of each side that is cut away
    rotate: float = Field(0, ge=0, le=180, strict=True)  # degrees, in each direction
    colour: float = Field(0, ge=0, lt=1, strict=True)  # the largest change of brightness, contrast and saturation


class EarlyStopping(Frozen):
    patience: Count | None  # validations without a new best
    target: Annotated[float, Field(gt=0)] | None  # a validation score that is good enough


class RunSettings(Config):
    """What `train` reads."""

    dataset: str
    recipe: str
    seeds: list[Seed] = Field(min_length=1)
    model: ModelSettings
    blend: dict[str, ModelSettings] = {}  # further models, to average with the network
    threshold: dict[Literal["recall", "precision", "cost"], Annotated[float, Field(gt=0, strict=True)]] | None = None
    ignore: Columns = []  # beside those that the dataset ignores
    image_size: HeightWidth | None = None  # the network resizes the stored images to this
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
    metric: Metric | Literal["auto"]  # set on the dataset, since all of its runs are judged alike
    keep_epoch: Literal["best", "loss", "last"]
    early_stopping: EarlyStopping
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: Count  # on each node
    nodes: Count
    precision: Literal["auto", "float32", "bf16"]
    on_table: bool = False  # not a setting: whether the recipe's `for_tables` was applied
    own_code: dict[str, str] = {}  # not a setting: for each group whose `_target_` is in networks/, a hash of that code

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

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("needs exactly one budget: `epochs` or `steps`")
        if self.metric != "log_loss" and (self.early_stopping.target or 0) > 1:
            raise ValueError("needs an `early_stopping.target` of at most 1, such as 0.99")
        return self

    @property
    def has_network(self) -> bool:
        """Whether Lightning has something to train."""
        return self.model.target not in (*ESTIMATORS, PROBE)

    @property
    def has_backbone(self) -> bool:
        return self.model.target in (PRETRAINED, PROBE)

    @property
    def keys(self) -> set[str]:
        """Those that apply to this kind of model."""
        return {*RunSettings.model_fields} if self.has_network else PROBE_KEYS if self.has_backbone else GENERAL_KEYS

    def sized_for(self, images: ImageInput) -> Self:
        """With the `image_size` that suits the model, unless the run has its own."""
        size, factor = images.from_scratch, SMALLEST_FOR_BACKBONE / max(images.height, images.width)
        if self.has_backbone:
            size = (round(factor * images.height), round(factor * images.width)) if factor > 1 else None
        return self.model_copy(update={"image_size": self.image_size or size})

    @property
    def model_spec(self) -> ModelSpec:
        if not self.blend:
            return self.spec_of(self.model)
        members = [self.spec_of(model) for model in (self.model, *(self.blend[name] for name in sorted(self.blend)))]
        return members[0].model_copy(update={"kind": "blend", "members": members})

    def spec_of(self, model: ModelSettings) -> ModelSpec:
        kind: str = ESTIMATORS[model.target][0] if model.target in ESTIMATORS else "network"
        kind = "probe" if model.target == PROBE else kind
        code_hash = self.own_code.get("model") if kind == "network" else None
        spec = {"target": model.target, "arguments": model.arguments, "code_hash": code_hash}
        return ModelSpec.model_validate(
            spec | {"kind": kind, "mirror": self.test_mirror, "image_size": self.image_size}
        )

    def plain(self) -> dict[str, Any]:
        """The settings that apply, as plain data."""
        return self.model_dump(mode="json", include=self.keys, exclude={"on_table"})

    def total_steps(self, per_epoch: int) -> int:
        epochs = min(self.epochs or 0, max(1, self.max_steps // per_epoch)) if self.max_steps else self.epochs or 0
        return self.steps or per_epoch * max(epochs, -(-(self.min_steps or 0) // per_epoch))

    def validation_interval(self, per_epoch: int) -> int:
        """In steps. A tiny table's epoch is a step or two, and validating after each would take most of the time."""
        fewest = MIN_VALIDATION_INTERVAL if self.on_table and self.min_steps else 1
        return self.validate_every or per_epoch * -(-fewest // per_epoch)

    def shrunk(self, shape: tuple[int, ...]) -> tuple[int, int, int] | None:
        """The shape at which images are kept for training and augmented, if `image_size` makes them smaller."""
        size = self.image_size
        return (*size, shape[2]) if size and size[0] * size[1] < shape[0] * shape[1] else None

    def check_input(self, shape: tuple[int, ...]) -> None:
        """Refuse examples of `shape` unless this run can train on them."""
        if len(shape) == 3 and (self.blend or self.model.target in ESTIMATORS):
            raise UserError(f"the recipe `{self.recipe}` needs a table, but the dataset holds images.")
        if len(shape) == 3 and self.scaling == "robust":
            raise SettingError("is `robust`, which is for tables. Use `standard`.", "scaling")
        if self.image_size and len(shape) != 3:
            raise SettingError("needs images, but the dataset is a table.", "image_size")
        if self.ignore and len(shape) == 3:
            raise SettingError("needs a table, but the dataset holds images.", "ignore")
        if built_in := network_settings(self.model.target, self.model.arguments):
            with at("model"):
                built_in.check_input((*self.image_size, shape[2]) if self.image_size else shape)
        augment, shape = self.augment, self.shrunk(shape) or shape
        if len(shape) != 3:
            if any(augment.model_dump().values()) or self.test_mirror:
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
