"""A sentence encoder as plain arrays: its weights, and its settings and tokenizer as the bytes of JSON."""

import json
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from steadfit.errors import UserError, require_extra, without_password
from steadfit.inputs.batch import Arrays
from steadfit.inputs.text.ngrams import LONGEST

CONFIG, TOKENIZER, WEIGHTS = "config", "tokenizer", "weights/"
MOST_TOKENS = 128  # of a text. Sentence encoders are trained on about as many.


def published_encoder(name: str) -> Arrays:
    """By its name on Hugging Face, or its folder. None of its own code is run, and nothing is unpickled."""
    require_extra("text")
    import torch
    from transformers import AutoModel, AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    for local in (True, False):  # Hugging Face would otherwise ask its server even about cached files
        options: dict[str, Any] = {"local_files_only": local, "trust_remote_code": False}
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)  # for a last layer that the file lacks, and that nothing reads
                layers = AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32, **options)
            tokenizer = AutoTokenizer.from_pretrained(name, **options).backend_tokenizer
            layers(input_ids=torch.ones(1, 3, dtype=torch.long))
            break
        except Exception as error:  # transformers lets its HTTP library's errors through, and those vary by release
            cause = without_password(f"{type(error).__name__}: {error}".splitlines()[0])
    else:
        place = "its folder" if Path(name).is_dir() else "huggingface.co. Check the name, the connection and any proxy"
        raise UserError(f'"{name}" could not be loaded from {place}. `encoder: null` does without one. ({cause})')
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(MOST_TOKENS, getattr(layers.config, "max_position_embeddings", MOST_TOKENS) - 2))
    config = {key: own for key, own in layers.config.to_dict().items() if not key.startswith("_")}  # such as its path
    texts = {CONFIG: json.dumps(config, sort_keys=True), TOKENIZER: tokenizer.to_str()}
    weights = {WEIGHTS + key: own.contiguous().numpy() for key, own in layers.state_dict().items()}
    return weights | {key: np.frombuffer(text.encode(), np.uint8) for key, text in texts.items()}


def tokenizer_of(arrays: Arrays) -> Any:
    if not find_spec("tokenizers"):  # an export needs no more of the extra
        require_extra("text")
    from tokenizers import Tokenizer

    return Tokenizer.from_buffer(arrays[TOKENIZER].tobytes())


def token_numbers(tokenizer: Any, texts: Iterable[str]) -> np.ndarray:
    """(texts, length), filled up with -1."""
    tokens = [own.ids for own in tokenizer.encode_batch([text[:LONGEST] for text in texts])]
    length = max(2, *map(len, tokens))
    return np.array([own + [-1] * (length - len(own)) for own in tokens], np.int64)
