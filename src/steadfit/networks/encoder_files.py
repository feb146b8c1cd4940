"""A sentence encoder as plain arrays: its weights, and its settings, tokenizer and pooling as the bytes of JSON.

`published_encoder` reads one, and refuses one that is not whole. None of its code is run or unpickled.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from steadfit.errors import UserError, require_extra, without_password
from steadfit.files import folder_revision
from steadfit.inputs.batch import Arrays
from steadfit.inputs.text.ngrams import LONGEST

CONFIG, TOKENIZER, POOLING, WEIGHTS = "config", "tokenizer", "pooling", "weights/"

MOST_TOKENS = 128  # of a text. Sentence encoders are trained on about as many.
WANTED = ["*.json", "*.txt", "*.model", "*model.safetensors", "model-*.safetensors"]
UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]
# Each way of pooling, and the switch for it in the files of earlier sentence-transformers.
POOLING_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
E5 = re.compile(r"(?i)(multilingual-)?e5-(small|base|large)(-v2)?")  # only their cards say that they need "query: "


def tokenizer_of(arrays: Arrays) -> Any:
    if not find_spec("tokenizers"):  # an export has only this package of the extra
        require_extra("text")
    from tokenizers import Tokenizer

    return Tokenizer.from_buffer(arrays[TOKENIZER].tobytes())


def token_numbers(tokenizer: Any, texts: Iterable[str]) -> np.ndarray:
    """Returns (texts, length), padded with -1."""
    tokens = [encoding.ids for encoding in tokenizer.encode_batch([text[:LONGEST] for text in texts])]
    length = max(2, *map(len, tokens))
    return np.array([ids + [-1] * (length - len(ids)) for ids in tokens], np.int64)


def published_encoder(name: str) -> tuple[Arrays, str]:
    """Takes a name on Hugging Face, or a folder. Returns the arrays, and the commit or the folder's hash."""
    require_extra("text")
    if revision := folder_revision(name):
        folder = Path(name)
    else:
        with _loading(name, "huggingface.co, and is no folder here. Check the name, the connection and any proxy"):
            folder = _download(name)
    with _loading(name, str(folder)):
        return _read(folder, name), revision or folder.name


@contextmanager
def _loading(name: str, place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Hugging Face lets its HTTP library's errors through, and those vary by release
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(
            f'"{name}" could not be loaded from {place}. `encoder: null` does without one. '
            f"({without_password(cause.splitlines()[0])})"
        ) from None


def _download(name: str) -> Path:
    """Returns a folder in Hugging Face's cache. Given the name, transformers might ask a third party to convert it."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def snapshot(offline: bool) -> Path:
        return Path(snapshot_download(name, allow_patterns=WANTED, ignore_patterns=UNWANTED, local_files_only=offline))

    cached = None
    with suppress(FileNotFoundError):  # there is none, or its list of files shows that some are missing
        cached = snapshot(offline=True)
    if cached and _has_file_list(name):
        return cached
    try:
        with disable_progress_bars():
            folder = snapshot(offline=False)
    except Exception:
        if not cached:
            raise
        folder = cached
    if not (_has_file_list(name) or (folder / "modules.json").exists()):
        print(f'warning: huggingface.co cannot be asked how "{name}" pools, so the mean is taken.', file=sys.stderr)
    return folder


def _has_file_list(name: str) -> bool:
    """Whether the cache has the repository's list of files. Only that shows whether a download was cut short."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    with suppress(CachedRepoTreeNotFoundError):
        return bool(get_cached_repo_tree(name))
    return False


def _read(folder: Path, name: str) -> Arrays:
    from transformers import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    # sentence-transformers lists an encoder's parts, each with its folder.
    parts = {part["type"].rpartition(".")[2]: folder / part["path"] for part in _settings(folder / "modules.json")}
    transformer = parts.get("Transformer", folder)
    prefix = _prefix(folder, name)
    layers = _layers(transformer)
    tokenizer = _tokenizer(transformer, layers.config)
    pooling = json.loads((parts["Pooling"] / "config.json").read_bytes()) if "Pooling" in parts else {}
    skipped = 0 if pooling.get("include_prompt", True) or not prefix else _prefix_length(tokenizer, prefix)
    if prefix:
        from tokenizers.normalizers import Prepend

        _normalize_first(tokenizer, Prepend(prefix))
    # Keys that start with an underscore hold such things as this machine's path.
    config = {key: value for key, value in layers.config.to_dict().items() if not key.startswith("_")}
    texts = {
        CONFIG: json.dumps(config, sort_keys=True),
        TOKENIZER: tokenizer.to_str(),
        POOLING: json.dumps({"modes": _pooling_modes(pooling), "skipped": skipped}),
    }
    weights = {WEIGHTS + key: tensor.contiguous().numpy() for key, tensor in layers.state_dict().items()}
    return weights | {key: np.frombuffer(text.encode(), np.uint8) for key, text in texts.items()}


def _settings(path: Path) -> Any:
    """Returns the content of a JSON file that an encoder may lack."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def _layers(folder: Path) -> Any:
    import torch
    from transformers import AutoModel

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # for the pooler, a last layer that many files lack, and that nothing here reads
        layers, found = AutoModel.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(key for key in found["missing_keys"] if not key.startswith("pooler.")):
        instead = f', and has "{min(found["unexpected_keys"])}"' if found["unexpected_keys"] else ""
        raise UserError(f'Its file lacks {len(missing):,} of the weights, such as "{missing[0]}"{instead}.')
    layers(input_ids=torch.ones(1, 3, dtype=torch.long))  # which fails for a network that is no text encoder
    return layers


def _tokenizer(folder: Path, config: Any) -> Any:
    from tokenizers.normalizers import Lowercase
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    known = tokenizer.get_vocab_size()
    if not config.vocab_size / 2 < known <= config.vocab_size:  # with no files, transformers makes one of five tokens
        raise UserError(
            f"Its tokenizer has {known:,} tokens, and its network {config.vocab_size:,}. "
            "The tokenizer's files are missing, or belong to another model."
        )
    settings = _settings(folder / "sentence_bert_config.json")
    longest = MOST_TOKENS, settings.get("max_seq_length"), getattr(config, "max_position_embeddings", MOST_TOKENS) - 2
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(filter(None, longest)))
    if settings.get("do_lower_case"):
        _normalize_first(tokenizer, Lowercase())
    return tokenizer


def _normalize_first(tokenizer: Any, step: Any) -> None:
    """As part of the tokenizer, the step also reaches those who use an export's `tokenizer.json`."""
    from tokenizers.normalizers import Sequence

    tokenizer.normalizer = step if tokenizer.normalizer is None else Sequence([step, tokenizer.normalizer])


def _prefix(folder: Path, name: str) -> str:
    """Returns what the encoder was trained to see in front of a text."""
    settings = _settings(folder / "config_sentence_transformers.json")
    prompts = {key.lower(): text for key, text in (settings.get("prompts") or {}).items()}
    wanted = [str(settings.get("default_prompt_name")).lower(), "classification"]
    if all(prompts.values()):  # every use that it declares has a prefix
        wanted.append("query")
    undeclared = "query: " if E5.fullmatch(Path(name).name) else ""
    return next((prompts[key] for key in wanted if key in prompts), undeclared)


def _prefix_length(tokenizer: Any, prefix: str) -> int:
    """Counts the prefix's tokens, with the one that starts every text, and without the one that ends it."""
    is_special = tokenizer.encode(prefix).special_tokens_mask
    return len(is_special) - is_special[-1]


def _pooling_modes(pooling: dict[str, Any]) -> list[str]:
    modes = pooling.get("pooling_mode") or [mode for mode, switch in POOLING_SWITCHES.items() if pooling.get(switch)]
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := sorted({*modes} - {*POOLING_SWITCHES}):
        raise UserError(f'It pools by "{unknown[0]}", and steadfit knows only {", ".join(POOLING_SWITCHES)}.')
    return modes or ["mean"]
