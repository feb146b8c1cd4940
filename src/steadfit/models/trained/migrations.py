"""All that is known of the formats that earlier releases saved models in. Only `loader.py` imports this.

Format 1 (0.1.0) had one fold, a file of weights for each seed, no hash of them, and no calibration or decision.
Format 2 (0.2.0) kept a value for every class in a tree's leaf, and did not screen a table for people's names.
Format 3 (0.3.0) took the mean of any encoder's tokens, and did not mask the contact details in texts.
All three name their networks at the paths of `schema.network.MOVED_MODULES`, and lack the settings of `CNN_DEFAULTS`.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from steadfit.data.store import migrate_columns
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays
from steadfit.inputs.table.names import name_words
from steadfit.inputs.text.contacts import mask_contacts
from steadfit.models.frozen.scorer import ENCODER
from steadfit.models.trained.weights import DECISION, Weights, damaged
from steadfit.models.trees import boosted_leaves, pack_leaves
from steadfit.networks.encoder_files import POOLING
from steadfit.schema.network import CNN, PRETRAINED, with_current_targets

CNN_DEFAULTS = {"batch_norm_scale": True, "batch_norm_momentum": 0.1, "small_output": False}


def migrate_manifest(content: dict[str, Any], path: Path) -> dict[str, Any]:
    is_format_3 = content["format"] == 3
    naming_classes = {key: content[key] for key in ("settings", "model", "by_fold", "backbone") if key in content}
    renamed = with_current_targets(json.dumps(naming_classes))
    content = content | json.loads(renamed, object_hook=_with_current_keys)
    if content["format"] == 1:
        content = _from_format_1(content)
    for spec in content["inputs"]:
        if not is_format_3:
            migrate_columns(spec)
        if "columns" in spec:
            _record_name_rules(spec, had_header=bool(content.get("labelling", {}).get("target")))
    if is_format_3:
        return content | {"screened": content["screened"] and not _holds_contacts(content["inputs"])}
    return content | {"chosen_by": content["metric"], "screened": False}


def _with_current_keys(block: dict[str, Any]) -> dict[str, Any]:
    """`block` is any part of a model's spec or settings."""
    renamed = {"exclusive": "is_single_label"} if "code_hash" in block else {"own_code": "user_code"}
    added = CNN_DEFAULTS if block.get("_target_") == CNN else {}
    return added | {renamed.get(key, key): value for key, value in block.items()}


def _record_name_rules(spec: dict[str, Any], had_header: bool) -> None:
    """Records what older releases decided from the columns' names each time that they read new rows."""
    names = [column["name"] for column in spec["columns"]]
    if all(re.fullmatch(r"x\d+", name) for name in names) and ("x0" in names or not had_header):
        spec["array_width"] = None
    for column in spec["columns"]:
        if column["kind"] == "date" and "date" in name_words(column["name"]):
            column["format"]["digit_dates"] = True


def _holds_contacts(specs: list[dict[str, Any]]) -> bool:
    """Whether contact details are among the categories of a column of short texts."""
    columns = [column for spec in specs for column in spec.get("columns", []) if column["format"]["text"]]
    return any(mask_contacts(text) != text for column in columns for text in column["categories"])


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 rebuilt its network from the run's settings, and kept only the classes' names."""
    from steadfit.data.read.targets.classes import guess_types

    settings, spec, seeds = content["settings"], content.pop("input"), content.pop("seeds")
    target = settings["model"]["_target_"]
    model = {
        "target": "steadfit.networks.timm_classifier.TimmClassifier" if target == PRETRAINED else target,
        "arguments": {key: value for key, value in settings["model"].items() if key not in ("name", "_target_")},
        "mirror": settings["test_mirror"],
        "code_hash": settings["user_code"].get("model"),
    }
    return content | {
        "model": model,
        "inputs": [spec],
        "class_values": guess_types(content["classes"]) if "columns" in spec else None,
        "weights_hash": "",
        "dataset": settings["dataset"],
        "fits": [seed | {"fold": 0} for seed in seeds],
    }


class Format1Weights(Weights):
    def check(self) -> None:
        """There is no hash, so `of_fit` looks at the numbers."""

    def of_fit(self, seed: int, fold: int) -> Arrays:
        try:
            arrays = load_file(self.folder / f"seed-{seed}.safetensors")
        except (SafetensorError, FileNotFoundError):
            raise damaged(self.folder) from None
        by_user = self.manifest.model.code_hash  # such a network may hold infinity on purpose, as in a mask
        if any(np.isnan(array).any() if by_user else not np.isfinite(array).all() for array in arrays.values()):
            raise damaged(self.folder)
        return arrays | {DECISION: np.zeros(len(self.manifest.classes))}

    def shared(self) -> Arrays:
        return {}

    def files(self) -> list[Path]:
        return [self.folder / f"seed-{seed}.safetensors" for seed in self.manifest.seeds]


class Format3Weights(Weights):
    def shared(self) -> Arrays:
        mean = np.frombuffer(b'{"modes": ["mean"], "skipped": 0}', np.uint8)
        return super().shared() | ({ENCODER + POOLING: mean} if self.manifest.encoder else {})


class Format2Weights(Weights):
    def of_fit(self, seed: int, fold: int) -> Arrays:
        arrays = super().of_fit(seed, fold)
        spec = self.manifest.model
        for kind in [member.kind for member in spec.members or [spec]]:
            prefix = f"{kind}/" if spec.members else ""
            if kind in ("forest", "boosting") and f"{prefix}splits" in arrays:
                values, splits = arrays[f"{prefix}values"], arrays[f"{prefix}splits"]
                tree = np.arange(len(splits)).repeat(splits + 1)
                leaves = (
                    scipy.sparse.csr_array(values)
                    if kind == "forest"
                    else boosted_leaves(values[:, 0], tree, len(self.manifest.classes))
                )
                arrays |= {prefix + name: array for name, array in pack_leaves(leaves).items()}
        return arrays


OLDER_WEIGHTS: dict[int, type[Weights]] = {1: Format1Weights, 2: Format2Weights, 3: Format3Weights}
