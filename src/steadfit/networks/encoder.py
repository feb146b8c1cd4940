"""A frozen sentence encoder from Hugging Face's transformers, which turns a text into features."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.errors import require_extra
from steadfit.inputs.batch import Arrays, under
from steadfit.networks.encoder_files import CONFIG, POOLING, WEIGHTS, token_numbers, tokenizer_of
from steadfit.networks.layers import fast_products
from steadfit.networks.torch_model import as_onnx


class Encoder(nn.Module):
    """A transformer's last layer, pooled. It is built from a saved model's arrays, and downloads nothing."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        require_extra("text")
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        self.tokenizer = tokenizer_of(arrays)
        config = AutoConfig.for_model(**json.loads(arrays[CONFIG].tobytes()))
        with no_init_weights():
            self.layers = AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
        weights = {name: torch.from_numpy(array) for name, array in under(WEIGHTS, arrays).items()}
        self.layers.load_state_dict(weights, assign=True)
        pooling = json.loads(arrays[POOLING].tobytes())
        self.modes = pooling["modes"]
        self.skipped = pooling["skipped"]  # the number of tokens in a prefix that the pooling leaves out
        self.padding = config.pad_token_id or 0
        self.eval()

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` is (texts, length), padded with -1."""
        mask = tokens >= 0
        hidden = self.layers(input_ids=tokens.where(mask, self.padding), attention_mask=mask.long())[0]
        places = mask.cumsum(1)  # each token's position, from 1
        return torch.cat([_pooled(mode, hidden, mask & (places > self.skipped), places) for mode in self.modes], 1)

    @torch.inference_mode()
    def outputs(self, texts: np.ndarray) -> np.ndarray:
        with fast_products(self):
            return self(torch.tensor(token_numbers(self.tokenizer, texts), device=self.layers.device)).cpu().numpy()

    def as_onnx(self) -> Any:
        dimensions: dict[int, Any] = {0: torch.export.Dim("batch"), 1: torch.export.Dim.AUTO}
        return as_onnx(self, torch.tensor([[1, 2, 3], [1, 2, -1]]), dimensions)


def _pooled(mode: str, hidden: Tensor, counted: Tensor, places: Tensor) -> Tensor:
    """`hidden` is (texts, length, width). The others are (texts, length): whether a token counts, and its place."""
    if mode == "max":
        return hidden.masked_fill(~counted[..., None], -torch.inf).amax(1).where(counted.any(1, keepdim=True), 0)
    weights = counted
    if mode in ("cls", "lasttoken"):
        wanted = 1 if mode == "cls" else counted.sum(1, keepdim=True)
        weights = counted & (counted.cumsum(1) == wanted)
    elif mode == "weightedmean":
        weights = counted * places
    total = weights.sum(1, keepdim=True).clamp(min=1)
    return (hidden * weights[..., None]).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
