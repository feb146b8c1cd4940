"""Shifts, flips and quarter turns of a whole batch, as one lookup of pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    shift: int = 0
    flip: bool = False
    turns: bool = False

    def __bool__(self) -> bool:
        return bool(self.shift or self.flip or self.turns)

    def draw(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """For each example: pixels down, pixels right, whether to mirror, and quarter turns."""
        low, high = [-self.shift, -self.shift, 0, 0], [self.shift, self.shift, 0, 3 * self.turns]
        draws = np.random.default_rng([seed, epoch, 1]).integers(low, high, (count, 4), np.int16, endpoint=True)
        if self.flip:  # in every other epoch, so that two epochs never show the same side of an image
            draws[:, 2] = (np.random.default_rng([seed, 0, 2]).integers(0, 2, count) + epoch) % 2
        return draws

    def apply(self, x: Tensor, draws: Tensor) -> Tensor:
        """`x` is (n, height, width, channels). A shift repeats the edge pixels in the gap that it leaves."""
        count, height, width, channels = x.shape
        down, right, mirrored, turns = draws.long().T[:, :, None, None]  # each (n, 1, 1)
        rows = (torch.arange(height, device=x.device)[:, None] - down).clamp(0, height - 1)  # (n, height, 1)
        columns = (torch.arange(width, device=x.device) - right).clamp(0, width - 1)  # (n, 1, width)
        if self.turns:
            rows, columns = rows.where(turns < 2, height - 1 - rows), columns.where(turns < 2, width - 1 - columns)
            rows, columns = rows.where(turns % 2 == 0, columns), columns.where(turns % 2 == 0, height - 1 - rows)
        columns = columns.where(mirrored == 0, width - 1 - columns)
        first_rows = torch.arange(count, device=x.device)[:, None, None] * height
        pixels = (first_rows + rows) * width + columns
        return x.reshape(-1, channels).index_select(0, pixels.flatten()).view_as(x)
