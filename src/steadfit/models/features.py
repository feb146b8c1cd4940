"""The features that a frozen backbone gives for images, with their cache. All fits of a run share one `Extractor`."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from steadfit.schema.model import ModelSpec

BATCH = 64  # images whose features are saved together


@dataclass
class Extractor:
    """Gives the features of images, and passes none through the backbone whose features it has."""

    spec: ModelSpec
    shape: tuple[int, ...]
    arrays: dict[str, np.ndarray]  # the backbone's weights
    cache: Path | None = None  # a folder that keeps all features. Without one, only the last batch's are kept.
    device: str = "cpu"
    last: dict[bytes, bytes] = field(default_factory=dict)

    @cached_property
    def network(self) -> Any:
        from steadfit.models.building import frozen_backbone
        from steadfit.models.gpu import placed  # torch and timm take seconds to import

        return placed(frozen_backbone(self.spec, self.shape, self.arrays), self.device)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """float32 (n, features)."""
        keys, last = [hashlib.sha256(image.tobytes()).digest() for image in x], self.last
        known = {key: last[key] for key in keys if key in last}
        with self._database() as database:
            for key in set(keys) - set(known):
                known.update(database.execute("SELECT key, vector FROM features WHERE key = ?", [key]))
            missing = list({key: row for row, key in enumerate(keys) if key not in known}.values())
            for rows in (missing[start : start + BATCH] for start in range(0, len(missing), BATCH)):
                vectors = self.network.outputs(x[rows]).astype("<f4")
                known |= (new := {keys[row]: vector.tobytes() for row, vector in zip(rows, vectors, strict=True)})
                with database:
                    database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
        self.last = known
        return np.stack([np.frombuffer(known[key], "<f4") for key in keys])

    @cached_property
    def _cache_name(self) -> str:
        """The backbone, by which `steadfit clean` knows the file, and a hash of all that decides the features."""
        digest = hashlib.sha256(repr((self.spec.arguments["backbone"], self.spec.image_size, self.shape)).encode())
        for name in ("backbone.py", "building.py", "torch_model.py"):
            digest.update(Path(__file__).with_name(name).read_bytes())
        for name in sorted(self.arrays):
            digest.update(self.arrays[name].tobytes())
        return f"{self.spec.arguments['backbone']}-{digest.hexdigest()[:32]}.sqlite"

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        if self.cache:
            self.cache.mkdir(parents=True, exist_ok=True)
        path = self.cache / self._cache_name if self.cache else ":memory:"
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.Error as error:
            raise OSError(f"The cache {path} cannot be used: {error}. It is safe to delete.") from None
