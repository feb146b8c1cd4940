"""Dropout that is faster than torch's on the CPU."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """On the CPU it spends 16 random bits on a value. torch's own spends 64, and takes as long as a linear layer."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.int16)[: x.numel()].float().ge_(self.p * 2**16 - 2**15)
        return x * kept.div_(1 - self.p).view(x.shape).to(x.dtype)
