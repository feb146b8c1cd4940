"""Fits the heads of a fold, once for all seeds. They are kept on disk for the dataset's other runs too."""

import hashlib
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from signal import SIG_DFL
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import at, reported_as
from steadfit.inputs import heads
from steadfit.inputs.batch import Arrays, chunks
from steadfit.inputs.image.kind import limit_for
from steadfit.inputs.text.ngrams import LONGEST
from steadfit.inputs.units import join
from steadfit.machine import end_with_parent
from steadfit.models.frozen.features import Extractor, ImageExtractor, TextExtractor
from steadfit.models.frozen.scorer import LIMIT, FrozenNetworks, Scorer, View, arrays_of, filled, views_of
from steadfit.models.shares import RECURRING, Subset
from steadfit.networks.encoder_files import published_encoder, tokenizer_of
from steadfit.schema.inputs import TableInput
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import DEFAULT_BACKBONES, PROBE
from steadfit.schema.run import RunSettings, backbone_size

FLAGGED = 0.01, 0.05  # the share of ordinary examples that may lie past one head's limit, with many and with few
SCORES, KEY = "scores", "key"  # in the cache, beside a head's arrays


def frozen_networks(settings: RunSettings, specs: list[TableInput]) -> FrozenNetworks:
    encoder = backbone = None
    if settings.encoder and any(column.is_free_text for spec in specs for column in spec.columns):
        with at("encoder"):
            arrays, revision = published_encoder(settings.encoder)
        encoder = TextExtractor(arrays, paths.FEATURES, "cpu", settings.encoder, revision)
    if image := specs[0].image:
        from steadfit.networks.building import published_backbone  # torch and timm take seconds to import

        arguments, size = {"backbone": settings.backbone or DEFAULT_BACKBONES[0]}, backbone_size(image)
        spec = ModelSpec(kind="probe", target=PROBE, arguments=arguments, mirror=False, image_size=size, code_hash=None)
        with reported_as("backbone"):
            backbone = ImageExtractor(published_backbone(spec, image.shape), paths.FEATURES, "cpu", spec, image.shape)
    return FrozenNetworks(encoder, backbone)


def cache_features_on_gpu(store: Store, settings: RunSettings, specs: list[TableInput], frozen: FrozenNetworks) -> None:
    """If there is one. Another process does it, since one that has started CUDA cannot fork workers for the fits."""
    if not any(frozen) or getattr(settings, "accelerator", "auto") == "cpu":
        return
    from steadfit.networks.hardware import has_gpu  # a run with no frozen network may do without torch

    if not has_gpu():
        return
    columns = {view.column: view.extractor for spec in specs for view in views_of(spec, frozen) if view.extractor}
    lacking = {name: network for name, network in columns.items() if not network.is_cached(_cells(store, name))}
    if lacking:
        on_gpu = {name: replace(network, device="best") for name, network in lacking.items()}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), end_with_parent, (SIG_DFL,)) as pool:
            try:
                pool.submit(_cache_features, store.folder, on_gpu).result()
            except BrokenExecutor:
                raise OSError("The process that reads texts and images was ended. Is memory short?") from None


def _cache_features(folder: Path, by_column: dict[str, Extractor]) -> None:
    for column, extractor in by_column.items():
        extractor(_cells(Store(folder), column))


def _cells(store: Store, column: str) -> np.ndarray:
    return pd.DataFrame(store.x)[column].to_numpy(object)


def cut_texts(store: Store, spec: TableInput, frozen: FrozenNetworks) -> list[str]:
    """A sentence for each column with texts that the encoder does not read to the end."""
    notes = []
    for view in views_of(spec, frozen):
        if view.extractor and not view.is_image:
            tokenizer, texts = tokenizer_of(view.extractor.arrays), store.cells[view.column].str[:LONGEST]
            long = texts[texts.str.len() > (most := tokenizer.truncation["max_length"]) / 3].tolist()
            parts = (tokenizer.encode_batch_fast(long[rows]) for rows in chunks(len(long), 1, 1000))
            if cut := sum(len(own.ids) == most for part in parts for own in part):
                notes.append(
                    f'In "{view.column}", {cut:,} of {len(texts):,} texts were cut to the encoder\'s length of {most} '
                    f"tokens. The n-grams cover the first {LONGEST:,} characters."
                )
    return notes


def with_scores(spec: TableInput, frozen: FrozenNetworks, outputs: int) -> TableInput:
    """A lone input needs no components, since there is nothing that it could interact with."""
    views, each = views_of(spec, frozen), outputs + heads.COMPONENTS * (len(spec.columns) + bool(spec.image) > 1)
    counts = {view.column: each * sum(own.column == view.column for own in views) for view in views}
    return spec.model_copy(update={"scores": counts})


def fit_scorer(
    store: Store, fold: int, spec: TableInput, frozen: FrozenNetworks, y: np.ndarray
) -> tuple[Scorer, np.ndarray]:
    """`y` is what the heads learn of the training rows. Also gives all rows' scores, with held-out ones for those."""
    views, fitted, limits, scores = views_of(spec, frozen), [], [], []
    each, short = sum(spec.scores.values()) // len(views), [c.name for c in spec.columns if c.format.text == "short"]
    fit = _fit if isinstance(store, Subset) else _cached  # the cache is for a fold's whole training split
    for view in views:
        arrays = fit(store, fold, view, (y - y.mean(axis=0)).astype(np.float32))
        scores.append(arrays.pop(SCORES)[:, :each])
        limits.append(float(arrays.pop(LIMIT)[0]) + (view.column in short))  # a new title is nothing unusual
        head = view.head(**arrays)
        fitted.append((view, replace(head, weights=head.weights[:, :each])))
    return Scorer(fitted, limits), np.hstack(scores)


def _cached(store: Store, fold: int, view: View, y: np.ndarray) -> Arrays:
    digest = hashlib.sha256(repr((store.info.hash, view.extractor and view.extractor.cache_name)).encode())
    for array in (y, store.groups(store.rows("train", fold))):
        digest.update(array.tobytes())
    for file in (Path(__file__), *sorted(Path(heads.__file__).parent.rglob("*.py"))):
        digest.update(file.read_bytes())
    path = paths.FEATURES / store.folder.name / f"{view.key}-{fold}.safetensors"
    with suppress(OSError, KeyError, SafetensorError):
        if (arrays := load_file(path)).pop(KEY).tobytes() == digest.digest():
            return arrays
    arrays = {name: np.ascontiguousarray(own) for name, own in _fit(store, fold, view, y).items()}
    with paths.replacing(path) as partial:
        save_file(arrays | {KEY: np.frombuffer(digest.digest(), np.uint8)}, partial)
    return arrays


def _fit(store: Store, fold: int, view: View, y: np.ndarray) -> Arrays:
    frame: Any = store.x
    train, val, x = store.rows("train", fold), store.rows("val", fold), view.read(frame)
    units, is_filled = store.groups(train), filled(frame, view)
    if not view.is_image:  # equal texts are held out together, as the split holds them out
        codes = np.where(is_filled, pd.factorize(frame[view.column])[0], -1 - np.arange(len(x)))
        if np.isin(codes[val], codes[train]).mean() < RECURRING:
            units = join(units, pd.factorize(codes[train])[0])
    head, held_out = view.head.fit(x[train], y, units)
    scores, others = np.empty((len(x), held_out.shape[1]), np.float32), np.setdiff1d(range(len(x)), train)
    scores[train], scores[others] = held_out, head.scores(x[others])
    val = val[is_filled[val]]
    limit = limit_for(head.strangeness(x[val]), float(np.clip(1.2 / len(val), *FLAGGED))) if len(val) else 1.0
    return arrays_of(head) | {SCORES: scores, LIMIT: np.array([limit])}
