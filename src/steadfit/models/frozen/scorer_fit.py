"""Fits the heads of a fold, once for all seeds. They are kept on disk for the dataset's other runs too."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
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
from steadfit.machine import Send, Workers
from steadfit.models.frozen.features import Extractor, ImageExtractor, TextExtractor
from steadfit.models.frozen.scorer import LIMIT, FrozenNetworks, Scorer, View, arrays_of, filled, views_of
from steadfit.models.shares import RECURRING, Subset
from steadfit.networks.encoder_files import published_encoder, tokenizer_of
from steadfit.schema.inputs import TableInput
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import DEFAULT_BACKBONES, PROBE
from steadfit.schema.run import RunSettings, TorchRun, backbone_size
from steadfit.targets import join
from steadfit.weighting import weights_of

FLAGGED = 0.01, 0.05  # the share of ordinary examples that may pass a head's limit: if they are many, and if few
SCORES, KEY = "scores", "key"  # in the cache, beside a head's arrays


def frozen_networks(settings: RunSettings, specs: list[TableInput]) -> FrozenNetworks:
    encoder = backbone = None
    if settings.encoder and any(column.is_free_text for spec in specs for column in spec.columns):
        with at("encoder"):
            arrays, revision = published_encoder(settings.encoder)
        encoder = TextExtractor(arrays, paths.FEATURES, "cpu", settings.encoder, revision)
    if image := specs[0].image:
        from steadfit.networks.building import published_backbone  # torch and timm take seconds to import

        arguments = {"backbone": settings.backbone or DEFAULT_BACKBONES[0]}
        size = backbone_size(image)
        spec = ModelSpec(kind="probe", target=PROBE, arguments=arguments, mirror=False, image_size=size, code_hash=None)
        with reported_as("backbone"):
            backbone = ImageExtractor(published_backbone(spec, image.shape), paths.FEATURES, "cpu", spec, image.shape)
    return FrozenNetworks(encoder, backbone)


def cache_features_on_gpu(store: Store, settings: RunSettings, specs: list[TableInput], frozen: FrozenNetworks) -> None:
    """Fills the cache on a GPU, if any. Another process does it, since one that has started CUDA cannot fork."""
    if not any(frozen) or (isinstance(settings, TorchRun) and settings.accelerator == "cpu"):
        return
    from steadfit.networks.hardware import has_gpu  # a run with no frozen network may do without torch

    if not has_gpu():
        return
    columns = {view.column: view.extractor for spec in specs for view in views_of(spec, frozen) if view.extractor}
    lacking = {name: network for name, network in columns.items() if not network.is_cached(_cells(store, name))}
    if lacking:
        on_gpu = {name: replace(network, device="best") for name, network in lacking.items()}
        with Workers(_cache_features, 1, "spawn") as worker:
            list(worker.run([(store.folder, on_gpu)]))


def _cache_features(job: tuple[Path, dict[str, Extractor]], send: Send) -> None:
    folder, by_column = job
    for column, extractor in by_column.items():
        extractor(_cells(Store(folder), column))


def _cells(store: Store, column: str) -> np.ndarray:
    return pd.DataFrame(store.x)[column].to_numpy(object)


def cut_texts(store: Store, spec: TableInput, frozen: FrozenNetworks) -> list[str]:
    """Returns a note for each column with texts that the encoder does not read to the end."""
    notes = []
    for view in views_of(spec, frozen):
        if view.extractor and not view.is_image:
            tokenizer = tokenizer_of(view.extractor.arrays)
            most = tokenizer.truncation["max_length"]
            texts = store.cells[view.column].str[:LONGEST]
            long = texts[texts.str.len() > most / 3].tolist()  # a character seldom makes more than three tokens
            parts = (tokenizer.encode_batch_fast(long[rows]) for rows in chunks(len(long), 1, 1000))
            if cut := sum(len(encoding.ids) == most for part in parts for encoding in part):
                notes.append(
                    f'In "{view.column}", {cut:,} of {len(texts):,} texts were cut to the encoder\'s length of {most} '
                    f"tokens. The n-grams cover the first {LONGEST:,} characters."
                )
    return notes


def with_scores(spec: TableInput, frozen: FrozenNetworks, outputs: int) -> TableInput:
    """Returns the spec with each column's number of scores."""
    each = outputs
    if len(spec.columns) + bool(spec.image) > 1:  # components let an input interact with the others
        each += heads.COMPONENTS
    counts: dict[str, int] = {}
    for view in views_of(spec, frozen):
        counts[view.column] = counts.get(view.column, 0) + each
    return spec.model_copy(update={"scores": counts})


def fit_scorer(
    store: Store, fold: int, spec: TableInput, frozen: FrozenNetworks, y: np.ndarray
) -> tuple[Scorer, np.ndarray]:
    """Fits the heads to the training rows' `y`. Also returns all rows' scores, which are held out for those rows."""
    views = views_of(spec, frozen)
    each = sum(spec.scores.values()) // len(views)
    short = [column.name for column in spec.columns if column.format.text == "short"]
    fitted, limits, scores = [], [], []
    fit = _fit if isinstance(store, Subset) else _cached  # the cache is for a fold's whole training split
    centred = y - np.average(y, axis=0, weights=weights_of(store.weights, store.rows("train", fold)))
    for view in views:
        arrays = fit(store, fold, view, centred.astype(np.float32))
        scores.append(arrays.pop(SCORES)[:, :each])
        limit = float(arrays.pop(LIMIT)[0])
        limits.append(limit + 1 if view.column in short else limit)  # from 1 on it is off: a new job title is usual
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
        arrays = load_file(path)
        if arrays.pop(KEY).tobytes() == digest.digest():
            return arrays
    arrays = {name: np.ascontiguousarray(array) for name, array in _fit(store, fold, view, y).items()}
    with paths.replacing(path) as partial:
        save_file(arrays | {KEY: np.frombuffer(digest.digest(), np.uint8)}, partial)
    return arrays


def _fit(store: Store, fold: int, view: View, y: np.ndarray) -> Arrays:
    frame: Any = store.x
    train, val = store.rows("train", fold), store.rows("val", fold)
    x = view.read(frame)
    units = store.groups(train)
    is_filled = filled(frame, view)
    if not view.is_image:  # equal texts are held out together, as the split holds them out
        codes = np.where(is_filled, pd.factorize(frame[view.column])[0], -1 - np.arange(len(x)))
        if np.isin(codes[val], codes[train]).mean() < RECURRING:
            units = join(units, pd.factorize(codes[train])[0])
    head, held_out = view.head.fit(x[train], y, units, weights_of(store.weights, train))
    others = np.setdiff1d(range(len(x)), train)
    scores = np.empty((len(x), held_out.shape[1]), np.float32)
    scores[train] = held_out
    scores[others] = head.scores(x[others])
    val = val[is_filled[val]]
    limit = limit_for(head.strangeness(x[val]), float(np.clip(1.2 / len(val), *FLAGGED))) if len(val) else 1.0
    return arrays_of(head) | {SCORES: scores, LIMIT: np.array([limit])}
