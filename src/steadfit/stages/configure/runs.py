"""Resolves one entry under `runs`: Hydra composes the recipe, and the entry's own keys override it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from steadfit import paths
from steadfit.errors import SettingError, UserError, at, suggest
from steadfit.files import text_hash
from steadfit.models.registry import KINDS, built_in_arguments, kind_of, kind_of_recipe
from steadfit.networks.user_code import is_user_code, user_code_hash
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.network import BackboneSettings, DenseSettings, PretrainedSettings
from steadfit.schema.run import (
    BETWEEN_STAGES,
    Augment,
    Component,
    EarlyStopping,
    NetworkRun,
    OptimizerSettings,
    RunSettings,
    flatten,
    with_values,
)
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.params import override, refuse_unknown_keys, validate
from steadfit.tasks.interface import Task
from steadfit.tasks.registry import TASKS, find_metric

GROUPS = ("model", "optimizer", "schedule", "loss")
NO_SETTINGS = {"user_code", "teacher_hash", *BETWEEN_STAGES}
FIXED = (
    "dataset",
    "recipe",
    "seeds",
    "metric",
    "accelerator",
    "devices",
    "nodes",
    "threshold",
    "baseline",
    "by_fold",
    "max_time",
    "grid",
    "teacher",
)
PROBE_AS_DENSE = (
    "Beside columns, `probe` trains the network of `dense`, on the columns and on scores from the frozen backbone. "
    "A probe's single layer could not weigh an image by a column."
)
# These decide how the examples are read, or what all folds share.
SAME_IN_ALL_FOLDS = ("ignore", "encoder", "backbone", "model.backbone", "image_size", "train_share", "coverage")


def resolve_run(entry: dict[str, Any], datasets: dict[str, DatasetFacts]) -> tuple[RunSettings, Any]:
    """The run's settings, and its `baseline`, which only `compare` reads."""
    _refuse_misplaced_keys(entry)
    refuse_unknown_keys(entry, {*NetworkRun.model_fields, "baseline", "extends", "search"} - NO_SETTINGS)
    # Only `preprocess` finds out which task the dataset has, so the settings are resolved for each.
    first, *others = TASKS.values()
    settings = _resolve_folds(entry, datasets, first)
    by_task = {task.name: _resolve_folds(entry, datasets, task) for task in others}
    differing = {name: variant.model_dump(mode="json") for name, variant in by_task.items() if variant != settings}
    baseline = _merged(_without_folds(entry), datasets, first)["baseline"]
    return settings.model_copy(update={"by_task": differing}), baseline


def resolve_again(entry: dict[str, Any], settings: RunSettings) -> RunSettings:
    """Resolves a variant of the entry that gave `settings`."""
    # `is_beside_images` matters only to a probe, and a probe is on a table only beside images.
    facts = DatasetFacts(settings.metric, is_table=settings.on_table, is_beside_images=settings.on_table)
    return resolve_run(entry, {settings.dataset: facts._replace(teacher=lambda _: str(settings.teacher_settings))})[0]


def _resolve_folds(entry: dict[str, Any], datasets: dict[str, DatasetFacts], task: type[Task]) -> RunSettings:
    """The settings that the folds share, with those of each fold if the entry has `by_fold`."""

    def resolve(entry: dict[str, Any]) -> RunSettings:
        return _validated(_merged(entry, datasets, task), entry)

    changes = entry.get("by_fold")
    if changes is None:
        return resolve(entry)
    common = _without_folds(entry)
    settings = resolve(common)
    with at("by_fold"):
        if not (changes and isinstance(changes, list) and all(isinstance(change, dict) for change in changes)):
            raise SettingError("needs a list with the settings of each fold, as `steadfit tune` prints it.")
        refuse_shared_keys(key for change in changes for key in flatten(change))
        folds = [resolve(with_values(common, change)) for change in changes]
        if settings.max_time:
            raise SettingError("cannot be combined with `max_time`. Put the line that `train` printed in its place.")
        if any(type(fold) is not type(settings) for fold in folds):
            raise SettingError("cannot change the kind of model.")
    update = {"by_fold": changes, "fold_settings": [fold.model_dump(mode="json") for fold in folds]}
    return settings.model_copy(update=update)


def _without_folds(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != "by_fold"}


def _merged(entry: dict[str, Any], datasets: dict[str, DatasetFacts], task: type[Task]) -> dict[str, Any]:
    """The recipe's defaults for this task and dataset, with the entry's keys in place of theirs."""
    name = _choice(entry.get("dataset"), list(datasets), "dataset")
    recipe = _choice(entry.get("recipe"), _options("recipe"), "recipe")
    dataset = datasets[name]
    names: dict[str, Any] = {"dataset": name, "recipe": recipe}
    if recipe == "probe" and dataset.is_beside_images:
        entry, recipe = _with_dense_head(entry), "dense"
        names["notes"] = [PROBE_AS_DENSE]
    defaults = _compose(paths.CONF.resolve(), "run", f"recipe={recipe}") | names
    if (recipe_for_tables := defaults.pop("recipe_for_tables", None)) and dataset.is_table:
        defaults = _compose(paths.CONF.resolve(), "run", f"recipe={recipe_for_tables}") | names
    for_tables = defaults.pop("for_tables", {})
    defaults = _specialised(defaults, task)
    if dataset.is_table:
        defaults = override(override(defaults, _without_task_blocks(for_tables)), for_tables.get(task.recipe_block, {}))
    if task.default_loss and "loss" not in entry and defaults["loss"]["name"] == "cross_entropy":
        defaults["loss"] = task.default_loss
    given = {key: value for key, value in entry.items() if key != "search"}

    # The nearest budget wins: `steps` in a recipe replaces the default `epochs`, and either one in an entry both.
    if defaults["steps"]:
        defaults["epochs"] = None
    if given.get("epochs") is not None or given.get("steps") is not None:
        defaults |= {"epochs": None, "steps": None, "min_steps": None, "max_steps": None}

    for group in GROUPS:
        if isinstance(given.get(group), str):
            given[group] = {"name": given[group]}
        if isinstance(given.get(group), dict):
            with at(group):
                defaults[group] = _specialised(_option(group, defaults[group], given[group]), task)

    members = given.get("blend")
    if isinstance(members, dict):  # `logistic: null` leaves that member out
        if members and not defaults["blend"]:
            raise SettingError("needs `recipe: blend`.", "blend")
        with at("blend"):
            refuse_unknown_keys(members, defaults["blend"])
        left_out = [kind for kind, member in members.items() if member is None]
        defaults["blend"] = {kind: member for kind, member in defaults["blend"].items() if kind not in left_out}
        given["blend"] = {kind: member for kind, member in members.items() if kind not in left_out}
    merged = override(defaults, given) | {"metric": dataset.metric, "on_table": dataset.is_table}
    if merged.get("teacher") is not None and dataset.teacher:
        with at("teacher"):
            teacher = dataset.teacher(str(merged["teacher"]))
        merged |= {"teacher_settings": teacher, "teacher_hash": text_hash(teacher)[:16]}
    return merged


def _validated(merged: dict[str, Any], entry: dict[str, Any]) -> RunSettings:
    """Checks the merged settings against the schema of the run's kind of model."""
    del merged["baseline"]
    with at("model"):
        merged["model"] = _checked(merged["model"])
    for name, member in merged.setdefault("blend", {}).items():
        with at(f"blend.{name}"):
            merged["blend"] = merged["blend"] | {name: _checked(member)}
    schema = kind_of(merged["model"]["_target_"]).run
    _check_blend(schema, [member["_target_"] for member in merged["blend"].values()])
    if unused := sorted({*entry} - {*schema.model_fields, "baseline", "search"}):
        name = merged["model"]["name"]
        raise SettingError(f"applies to networks only. The keys of `{name}` go under `model`.", unused[0])
    for_networks = NetworkRun.model_fields.keys() - schema.model_fields.keys()
    settings = validate(schema, {key: value for key, value in merged.items() if key not in for_networks})
    if settings.teacher:
        _refuse_what_cannot_be_taught(settings)
    arguments = built_in_arguments(settings.model)
    if isinstance(arguments, BackboneSettings):
        arguments.check_backbone()
    if settings.backbone:
        BackboneSettings(backbone=settings.backbone).check_backbone()
    if isinstance(settings, NetworkRun):
        _refuse_what_cannot_train(settings)
        user_code = {key: user_code_hash(target) for key, target in settings.targets.items() if is_user_code(target)}
        settings = settings.model_copy(update={"user_code": user_code})
    return settings


def refuse_shared_keys(keys: Iterable[str]) -> None:
    """Refuses the dotted keys that may not differ between folds."""
    for key in keys:
        if key in SAME_IN_ALL_FOLDS or key.split(".")[0] in FIXED:
            raise SettingError("has to be the same in all folds. Compare its values in runs of their own.", key)


def _with_dense_head(entry: dict[str, Any]) -> dict[str, Any]:
    """A probe's entry as one for `dense`, whose `backbone` stands beside `model` and not in it."""
    if "image_size" in entry:
        raise SettingError("cannot be set for a run with images beside columns. Set it on the dataset.", "image_size")
    model = dict(entry["model"]) if isinstance(entry.get("model"), dict) else {}
    return {"backbone": model.pop("backbone", None)} | entry | {"model": model}


def _specialised(block: dict[str, Any], task: type[Task]) -> dict[str, Any]:
    """The block with the task's overrides, such as `for_numbers`, applied at every depth. Other tasks' are dropped."""
    inner = {key: _specialised(value, task) if isinstance(value, dict) else value for key, value in block.items()}
    return override(_without_task_blocks(inner), inner.get(task.recipe_block or "", {}))


def _without_task_blocks(block: dict[str, Any]) -> dict[str, Any]:
    task_blocks = [task.recipe_block for task in TASKS.values()]
    return {key: value for key, value in block.items() if key not in task_blocks}


def _checked(block: dict[str, Any]) -> dict[str, Any]:
    """A built-in model's arguments are checked and spelt one way, so `dropout: 0` equals `dropout: [0.0]`."""
    model = validate(Component, block)
    schema = kind_of(model.target).arguments.get(model.target)
    return block | validate(schema, model.arguments).model_dump(mode="json") if schema else block


def _check_blend(schema: type[RunSettings], targets: list[str]) -> None:
    rivals = [name for name, kind in KINDS.items() if kind.shares is not None and kind.run is RunSettings]
    if targets and not (schema is NetworkRun and all(kind_of(target).name in rivals for target in targets)):
        raise SettingError(f"needs a network as `model`, and under `blend` only {', '.join(rivals)}.", "blend")
    if len(set(targets)) < len(targets):
        raise SettingError("has two members of one kind. Keep one of each.", "blend")


def _refuse_what_cannot_train(settings: NetworkRun) -> None:
    """Finds what torch would refuse later, without importing it."""
    optimizer, network = settings.optimizer, built_in_arguments(settings.model)
    if settings.metric != "auto" and (settings.early_stopping.target or 0) > find_metric(settings.metric).bounds[1]:
        raise SettingError("needs an `early_stopping.target` of at most 1, such as 0.99.")
    if isinstance(network, PretrainedSettings) and settings.scaling != "unit":
        raise SettingError("must be `unit` for a pretrained network, which has its own normalisation.", "scaling")
    if settings.augment.mixup and settings.loss.name == "hinge":
        raise SettingError("blends classes, which `loss: hinge` cannot take. Use `cross_entropy`.", "augment.mixup")
    if optimizer.target == "torch.optim.SGD" and optimizer.nesterov and not optimizer.momentum:
        raise SettingError("does not work as set: Nesterov needs a `momentum` above 0, such as 0.9.", "optimizer")
    is_muon = optimizer.target.startswith("steadfit.networks.muon.")
    if is_muon and isinstance(network, DenseSettings | PretrainedSettings):
        cause = "muon needs a network with convolutions to train from scratch"
        raise SettingError(f"does not work as set: {cause}. Use `adam` or `sgd`.", "optimizer")


def _refuse_what_cannot_be_taught(settings: RunSettings) -> None:
    if not isinstance(settings, NetworkRun) or settings.blend:
        raise SettingError("needs a single network to learn from it, as in `recipe: small`.", "teacher")
    if settings.loss.name == "hinge":
        raise SettingError("gives probabilities, which `loss: hinge` cannot take. Use `cross_entropy`.", "teacher")
    for each in (settings, RunSettings.from_json(str(settings.teacher_settings))):
        if each.max_time or each.processes != (1, 1):
            way_out = "Give the student and the teacher one device and a fixed budget, such as the one `train` printed."
            raise SettingError(f"cannot be combined with `max_time` or several devices. {way_out}", "teacher")


def _refuse_misplaced_keys(entry: dict[str, Any]) -> None:
    kind = kind_of_recipe(entry.get("recipe"))
    blocks: dict[str, list[Any]] = {"early_stopping": [EarlyStopping], "model": [*kind.arguments.values()]}
    blocks |= {"optimizer": [OptimizerSettings], "augment": [Augment]}
    for key in entry:
        if key in {*DatasetSettings.model_fields} - {"ignore", "image_size"} or key == "metric":
            raise SettingError("is a setting of the dataset. Move it to its entry under `datasets`.", key)
        meant = "lr" if key == "learning_rate" else key
        for block, models in blocks.items():
            is_inside = block in kind.run.model_fields and any(meant in model.model_fields for model in models)
            if is_inside and key not in NetworkRun.model_fields:
                raise SettingError(f"is not a setting. Did you mean `{block}: {{{meant}: ...}}`?", key)


def _option(group: str, of_recipe: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The block that `given` overrides. Another option starts afresh: Adam's learning rate would not suit SGD."""
    if given.get("_target_", of_recipe["_target_"]) != of_recipe["_target_"]:
        return {"name": str(given["_target_"])} | given
    if given.get("name", of_recipe["name"]) == of_recipe["name"]:
        return of_recipe
    name = _choice(given["name"], _options(group), "name")
    return _compose(paths.CONF.resolve(), f"{group}/{name}")[group]


def _choice(value: Any, options: list[str], key: str) -> str:
    if value is None:
        raise SettingError(f"is missing. {suggest('', options)}", key)
    if value not in options:
        raise SettingError(f'is "{value}", which does not exist. {suggest(str(value), options)}', key)
    return value


def _options(group: str) -> list[str]:
    return [path.stem for path in (paths.CONF / group).glob("*.yaml")]


@cache
def _compose(folder: Path, config: str, *overrides: str) -> dict[str, Any]:
    try:
        with initialize_config_dir(str(folder), version_base="1.3"):
            return OmegaConf.to_container(compose(config, list(overrides)), resolve=True)  # type: ignore[return-value]
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"{paths.CONF}: Hydra cannot compose {' '.join((config, *overrides))}: {error}") from None
