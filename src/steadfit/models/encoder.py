"""A frozen sentence encoder from Hugging Face's transformers, which turns a text into features."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.errors import require_extra
from steadfit.inputs.batch import Arrays
from steadfit.models.encoder_files import CONFIG, TOKENIZER, WEIGHTS, token_numbers, tokenizer_of
from steadfit.models.products import fast_products
from steadfit.models.torch_model import as_onnx


class Encoder(nn.Module):
    """The mean of a transformer's last layer. It is built from a model's own arrays, with no connection."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        require_extra("text")
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        self.tokenizer, config = tokenizer_of(arrays), AutoConfig.for_model(**json.loads(arrays[CONFIG].tobytes()))
        with no_init_weights():
            self.layers = AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
        weights = {name.removeprefix(WEIGHTS): own for name, own in arrays.items() if name not in (CONFIG, TOKENIZER)}
        self.layers.load_state_dict({name: torch.from_numpy(own) for name, own in weights.items()}, assign=True)
        self.padding = config.pad_token_id or 0
        self.eval()

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` is (texts, length), filled up with -1."""
        mask = tokens >= 0
        hidden = self.layers(input_ids=tokens.where(mask, self.padding), attention_mask=mask.long())[0]
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)

    @torch.inference_mode()
    def outputs(self, texts: np.ndarray) -> np.ndarray:
        with fast_products(self):
            return self(torch.tensor(token_numbers(self.tokenizer, texts), device=self.layers.device)).cpu().numpy()

    def as_onnx(self) -> Any:
        dimensions: dict[int, Any] = {0: torch.export.Dim("batch"), 1: torch.export.Dim.AUTO}
        return as_onnx(self, torch.tensor([[1, 2, 3], [1, 2, -1]]), dimensions)
