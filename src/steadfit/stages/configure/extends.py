"""`extends`: a run starts from another run's entry. A grid's cells start from their run's entry by the same rules."""

from typing import Any

from steadfit.errors import SettingError, suggest
from steadfit.models.registry import kind_of_recipe
from steadfit.schema.run import NetworkRun, flatten, with_values
from steadfit.stages.configure.params import Entries
from steadfit.stages.configure.runs import GROUPS

NOT_INHERITED = ("dataset", "baseline", "search")
BUDGETS = ("epochs", "steps")


def extended(entries: Entries) -> Entries:
    """Returns each run's entry as if all that it inherits were written in it."""
    done: Entries = {}
    for run in entries:
        waiting = [run]  # each extends the next
        while waiting[-1] not in done and "extends" in entries[waiting[-1]]:
            waiting.append(_parent(waiting, entries))
        entry = done.setdefault(waiting[-1], entries[waiting[-1]])
        for name in reversed(waiting[:-1]):
            entry = done[name] = _inheriting(entry, entries[name])
    return {run: done[run] for run in entries}


def _parent(chain: list[str], entries: Entries) -> str:
    """Returns the run that the last of the chain extends."""
    run = chain[-1]
    parent, key = entries[run]["extends"], f"runs.{run}.extends"
    if parent in chain:
        circle = " extends ".join([*chain[chain.index(parent) :], parent])
        raise SettingError(f"goes in a circle: {circle}. One of them has to start from a recipe.", key)
    if not isinstance(parent, str) or parent not in entries:
        others = [name for name in entries if name != run]
        raise SettingError(f"must name one other run. {suggest(str(parent), others) if others else 'Add one.'}", key)
    return parent


def _inheriting(parent: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    inherited = {key: value for key, value in parent.items() if key not in NOT_INHERITED}
    changes = {key: value for key, value in entry.items() if key != "extends"}
    if isinstance(inherited.get("grid"), dict):  # a factor that the entry sets is no longer varied
        factors = flatten(inherited["grid"]).items()
        recipes = dict(factors).get("recipe")
        if recipes and isinstance(recipes, list):  # as `resolve_grid` has it
            inherited.setdefault("recipe", recipes[0])
        inherited["grid"] = {name: values for name, values in factors if not _sets(changes, name, values)} or None
    return overlay(inherited, changes)


def _sets(entry: dict[str, Any], factor: str, values: Any) -> bool:
    """Whether the entry has a setting that one of the factor's values has too."""
    cells = [with_values({}, {factor: value}) for value in (values if isinstance(values, list) else [])]
    return any({*written_keys(entry)} & {*written_keys(cell)} for cell in cells)


def written_keys(entry: dict[str, Any]) -> list[str]:
    return sorted(flatten(_with_named_groups(entry)))


def overlay(entry: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the entry with the changes made. What they make meaningless is left out."""
    kept = _with_named_groups(entry)
    if any(changes.get(key) is not None for key in BUDGETS):
        kept = {key: value for key, value in kept.items() if key not in BUDGETS}
    if "recipe" in changes:
        kind = kind_of_recipe(changes["recipe"])
        unsuitable = NetworkRun.model_fields.keys() - kind.run.model_fields.keys()
        if "recipe" in entry and kind is not kind_of_recipe(entry["recipe"]):
            unsuitable.add("model")
        kept = {key: value for key, value in kept.items() if key not in unsuitable}
    replaced = {key: changes[key] for key in ("threshold", "grid") if key in changes}  # each is one choice
    return _merged(kept, _with_named_groups(changes)) | replaced


def _with_named_groups(entry: dict[str, Any]) -> dict[str, Any]:
    """Spells `optimizer: sgd` as `optimizer: {name: sgd}`."""
    return entry | {group: {"name": entry[group]} for group in GROUPS if isinstance(entry.get(group), str)}


def _merged(block: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A block that names another option starts afresh, since Adam's learning rate would not suit SGD."""
    option, new_option = (each.get("_target_", each.get("name")) for each in (block, changes))
    if option and new_option and option != new_option:
        return changes
    in_both = [key for key in changes if isinstance(block.get(key), dict) and isinstance(changes[key], dict)]
    return block | changes | {key: _merged(block[key], changes[key]) for key in in_both}
