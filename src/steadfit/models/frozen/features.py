"""The features that a frozen network gives for images or texts, with their cache. All fits of a run share them."""

import hashlib
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from steadfit.inputs.batch import Arrays, chunks
from steadfit.machine import thread_map
from steadfit.networks.without_torch import ONNX, OnnxEncoder, OnnxNetwork
from steadfit.paths import PACKAGE
from steadfit.schema.model import ModelSpec

BATCH = 64  # examples whose features are saved together


def cache_stem(name: str) -> str:
    """Returns how the cache file of a backbone or an encoder starts. `steadfit clean` finds it by that."""
    return re.sub(r"[^\w.-]", "_", name)[-100:]


@dataclass
class Extractor(ABC):
    """Gives the features of examples. Only those that are not cached go through the network."""

    arrays: Arrays  # the network's weights
    cache: Path | None  # a folder that keeps all features. Without one, only the last batch's are kept.
    device: str
    last: dict[bytes, bytes] = field(default_factory=dict, init=False)

    code: ClassVar[tuple[str, ...]]  # the files in `networks/` that decide the features
    part: ClassVar[int]  # examples that one core takes at a time
    exported: ClassVar[type[OnnxNetwork]] = OnnxNetwork

    @abstractmethod
    def build(self) -> Any:
        """Returns the torch module, which has `outputs` and `as_onnx`."""

    @abstractmethod
    def identity(self) -> tuple[str, Any]:
        """Returns the network's name, and any settings that decide the features."""

    @abstractmethod
    def content(self, example: Any) -> bytes: ...

    def stacked(self, examples: np.ndarray) -> np.ndarray:
        return examples

    @cached_property
    def network(self) -> Any:
        if ONNX in self.arrays:
            return self.exported(self.arrays)
        from steadfit.networks.hardware import placed  # torch takes seconds to import

        return placed(self.build(), self.device)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Returns the features: (n, features) in float32."""
        keys = [self._key(example) for example in x]
        last = self.last  # read once, since another thread may replace it
        known = {key: last[key] for key in keys if key in last}
        with self._database() as database:
            for key in set(keys) - set(known):
                known.update(database.execute("SELECT key, vector FROM features WHERE key = ?", [key]))
            missing = list({key: row for row, key in enumerate(keys) if key not in known}.values())
            missing.sort(key=lambda row: len(x[row]))  # texts of one length need no padding
            batches = [missing[part] for part in chunks(len(missing), 1, BATCH)]
            quiet = len(batches) <= 4 or not self.cache
            for rows in tqdm(batches, "Features", leave=False, delay=2, mininterval=1, disable=quiet):
                vectors = self._outputs(self.stacked(x[rows])).astype("<f4")
                new = {keys[row]: vector.tobytes() for row, vector in zip(rows, vectors, strict=True)}
                known |= new
                with database:
                    database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
        self.last = known
        return np.stack([np.frombuffer(known[key], "<f4") for key in keys])

    def is_cached(self, x: np.ndarray) -> bool:
        """Whether the cache has the features of all these examples."""
        with self._database() as database:
            cached = {key for (key,) in database.execute("SELECT key FROM features")}
        return all(self._key(example) in cached for example in x)

    def _key(self, example: Any) -> bytes:
        return hashlib.sha256(self.content(example)).digest()

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        if ONNX in self.arrays or self.device != "cpu":
            return self.network.outputs(x)
        parts = [x[rows] for rows in chunks(len(x), 1, self.part)]
        return np.concatenate(thread_map(self.network.outputs, parts, _one_thread))

    @cached_property
    def cache_name(self) -> str:
        """The cache's file name: the network's name, and a hash of all that decides the features."""
        digest = hashlib.sha256(repr(self.identity()).encode())
        for name in self.code:
            digest.update((PACKAGE / "networks" / name).read_bytes())
        for name in sorted(self.arrays):
            digest.update(self.arrays[name].tobytes())
        return f"{cache_stem(self.identity()[0])}-{digest.hexdigest()[:32]}.sqlite"

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        if self.cache:
            self.cache.mkdir(parents=True, exist_ok=True)
        path = self.cache / self.cache_name if self.cache else ":memory:"
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.Error as error:
            raise OSError(f"The cache {path} cannot be used: {error}. It is safe to delete.") from None


@contextmanager
def _one_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass
class ImageExtractor(Extractor):
    spec: ModelSpec
    shape: tuple[int, ...]

    code = ("pretrained.py", "building.py", "torch_model.py")
    part = 4

    def build(self) -> Any:
        from steadfit.networks.building import frozen_backbone

        return frozen_backbone(self.spec, self.shape, self.arrays)

    def identity(self) -> tuple[str, Any]:
        return self.spec.arguments["backbone"], (self.spec.image_size, self.shape)

    def content(self, example: np.ndarray) -> bytes:
        return example.tobytes()

    def stacked(self, examples: np.ndarray) -> np.ndarray:
        return np.stack([*examples])  # they may be a table's cells


@dataclass
class TextExtractor(Extractor):
    name: str
    revision: str | None = None

    code = ("encoder.py",)
    exported, part = OnnxEncoder, 16

    def build(self) -> Any:
        from steadfit.networks.encoder import Encoder

        return Encoder(self.arrays)

    def identity(self) -> tuple[str, Any]:
        return self.name, None

    def content(self, example: str) -> bytes:
        return example.encode(errors="replace")
