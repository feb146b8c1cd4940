"""The settings in which runs differ."""

from collections.abc import Callable
from typing import Any

from steadfit.models.trained.manifest import Manifest
from steadfit.schema.grid import Factor, as_written
from steadfit.schema.run import RunSettings, flatten


def changed_settings(run: Manifest, other: Manifest) -> list[tuple[str, Any, Any]]:
    """Returns each setting in which the two differ, with both values."""
    ours, theirs = (_flat_settings(each, lambda factor: factor.values) for each in (run, other))
    keys = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
    # A `_target_` only repeats a change of `name`.
    keys = [key for key in keys if not (key.endswith("._target_") and key.replace("_target_", "name") in keys)]
    keys = [key for key in keys if not (key == "teacher_hash" and "teacher" in keys)]
    # Another recipe explains the settings that only one run has, and `model` settings that build the same model.
    if "recipe" in keys:
        unset = tuple(f"{key}." for key, value in [*ours.items(), *theirs.items()] if value is None)
        keys = [key for key in keys if (key in ours and key in theirs) or key.startswith(unset)]
        keys = [key for key in keys if not (key.startswith("model.") and run.model == other.model)]
    return [(key, ours.get(key), theirs.get(key)) for key in sorted(keys, key=_recipe_first)]


def differing_settings(runs: dict[str, Manifest], written: dict[str, list[str]]) -> dict[str, dict[str, str]]:
    """Returns the settings that some run's entry sets, and in which the runs differ, as text by key and run.

    The many that merely follow from another recipe are left out. So are the seeds, which tables count instead.
    """
    shown = {run: _shown_settings(manifest) for run, manifest in runs.items()}
    keys = {key.removeprefix("grid.").removesuffix(".name") for run in runs for key in written.get(run, [])}
    differing = {}
    for key in sorted(keys - {"seeds"}, key=_recipe_first):
        by_run = {run: shown[run].get(key, "") for run in runs}
        if len({value for run, value in by_run.items() if value or _could_have(runs[run], key)}) > 1:
            differing[key] = by_run
    return differing


def _recipe_first(key: str) -> tuple[bool, str]:
    return key != "recipe", key


def _could_have(manifest: Manifest, key: str) -> bool:
    """Whether a setting that the run lacks is merely off, as `ema` may be. A forest has no `epochs` at all."""
    block = key.partition(".")[0]
    return block in RunSettings.variant_for(manifest.settings).model_fields and block not in ("model", "optimizer")


def _flat_settings(manifest: Manifest, for_a_factor: Callable[[Factor], Any]) -> dict[str, Any]:
    """A grid's manifest has the settings of one cell, so its factors take their place."""
    flat = flatten(manifest.settings)
    for factor in manifest.grid.factors if manifest.grid else []:
        name = factor.name.removesuffix(".name")
        flat = {key: value for key, value in flat.items() if not key.startswith(f"{name}.")}
        flat[name] = for_a_factor(factor)
    return flat


def _shown_settings(manifest: Manifest) -> dict[str, str]:
    flat = _flat_settings(manifest, lambda _: "grid")
    shown = {key.removesuffix(".name"): as_written(value) for key, value in flat.items() if value is not None}
    return shown | {key: "tuned" for change in flat.get("by_fold", []) for key in ("by_fold", *flatten(change))}
