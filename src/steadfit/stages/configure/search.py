"""Checks a run's `search:` block, and applies values from it to the run's entry."""

from typing import Any

from steadfit.errors import SettingError, UserError, at
from steadfit.models.registry import kind_of
from steadfit.schema.run import Choices, NetworkRun, Range, RunSettings, Search, flatten, with_values
from steadfit.stages.configure.params import refuse_unknown_keys, validate
from steadfit.stages.configure.runs import FIXED, GROUPS, resolve_again

SHAPE_KEYS = ("layers", "width")  # of the hidden dense layers
TRICKS = ("augment.mixup", "augment.cutout", "ema", "clip_gradients", "accumulate")  # not listed while they are off


def resolve_search(entry: dict[str, Any], settings: RunSettings) -> Search:
    """The values that `tune` may try: the entry's `search`, or else the defaults of its kinds of model."""
    block = entry.get("search")
    if settings.grid:
        raise UserError("a run with a `grid` cannot be tuned. Copy the entry of one cell from its page, and tune that.")
    if block is None:
        return kind_of(settings.model.target).search(settings) | {
            key.replace("model", f"blend.{name}", 1): space
            for name, member in getattr(settings, "blend", {}).items()
            if kind_of(member.target).shares  # a member that starts with no share seldom gets one
            for key, space in kind_of(member.target).search(settings).items()
        }
    with at("search"):
        if not block or not isinstance(block, dict):
            raise SettingError("needs keys to vary, such as `optimizer.lr: {low: 0.001, high: 0.1, log: true}`.")
        groups = GROUPS if isinstance(settings, NetworkRun) else ("model",)
        tricks = TRICKS if isinstance(settings, NetworkRun) else ()
        known = [key for key in (*flatten(settings.plain()), *groups, *tricks) if key.split(".")[0] not in FIXED]
        refuse_unknown_keys(block, [*known, *(SHAPE_KEYS if "model.hidden" in known else ())])
    search: Search = {}
    for key, space in block.items():
        with at(f"search.{key}"):
            search[key] = validate(Range, space) if isinstance(space, dict) else validate(Choices, space)
        for value in (space["low"], space["high"]) if isinstance(space, dict) else space:
            if key in SHAPE_KEYS and (type(value) is not int or value < 0):
                raise SettingError(f"needs whole numbers, not {value!r}.", f"search.{key}")
            try:
                resolve_again(apply(entry, settings, {key: value}), settings)
            except UserError as error:
                raise type(error)(f"{error.args[0]} That value is in search.{key}.", error.key) from None
    return search


def apply(entry: dict[str, Any], settings: RunSettings, values: dict[str, Any]) -> dict[str, Any]:
    """`entry`, without its search and with these values set."""
    plain = {key: value for key, value in entry.items() if key not in ("search", "by_fold", "grid")}
    return with_values(plain, as_settings(values, settings))


def as_settings(values: dict[str, Any], settings: RunSettings) -> dict[str, Any]:
    """The values, with `model.hidden` in place of `layers` and `width`."""
    if not any(key in values for key in SHAPE_KEYS):
        return values
    model = settings.model.arguments
    layers = values.get("layers", len(model["hidden"]))
    shape = {"model.hidden": [values.get("width", max(model["hidden"], default=64))] * layers}
    if layers != len(model["hidden"]):  # a list with a value for each layer would no longer fit
        shape |= {f"model.{key}": model[key][-1] for key in ("activation", "dropout") if isinstance(model[key], list)}
    return shape | {key: value for key, value in values.items() if key not in SHAPE_KEYS}
