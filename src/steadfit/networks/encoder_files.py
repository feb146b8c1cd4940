"""A sentence encoder as plain arrays: its weights, and its settings, tokenizer and pooling as the bytes of JSON."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import numpy as np

from steadfit.errors import require_extra
from steadfit.inputs.batch import Arrays
from steadfit.inputs.text.ngrams import LONGEST

CONFIG, TOKENIZER, POOLING, WEIGHTS = "config", "tokenizer", "pooling", "weights/"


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
