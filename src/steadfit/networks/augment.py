"""Augments a whole batch of images at once, with different random amounts for each image."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FULL = 10_000  # amounts are drawn as whole numbers from -FULL to FULL, which stand for -1 to 1 times the setting


@dataclass(frozen=True)
class Augmentation:
    shift: int = 0
    flip: bool = False
    turns: bool = False
    crop: float = 0
    rotate: float = 0
    colour: float = 0
    cutout: int = 0

    def __bool__(self) -> bool:
        return bool(self.shift or self.flip or self.turns or self.crop or self.rotate or self.colour or self.cutout)

    def draw(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """Returns (count, 4): pixels down, pixels right, whether to mirror, and quarter turns.

        With `crop`, `rotate` or `colour`, seven amounts follow: four for `_warp` and three for `_recolour`.
        With `cutout`, the last two amounts place its square.
        """
        low, high = [-self.shift, -self.shift, 0, 0], [self.shift, self.shift, 0, 3 * self.turns]
        draws = np.random.default_rng([seed, epoch, 1]).integers(low, high, (count, 4), np.int16, endpoint=True)
        if self.flip:  # in every other epoch, so that two epochs never show the same side of an image
            draws[:, 2] = (np.random.default_rng([seed, 0, 2]).integers(0, 2, count) + epoch) % 2
        if self.crop or self.rotate or self.colour:
            amounts = np.random.default_rng([seed, epoch, 3]).integers(-FULL, FULL, (count, 7), np.int16, endpoint=True)
            draws = np.hstack([draws, amounts])
        if self.cutout:
            place = np.random.default_rng([seed, epoch, 4]).integers(0, FULL, (count, 2), np.int16)
            draws = np.hstack([draws, place])
        return draws

    def apply(self, x: Tensor, draws: Tensor) -> Tensor:
        """`x` is (n, height, width, channels), in 0–255. The edge pixels fill any gap."""
        x = self._move(x, draws[:, :4])
        amounts = draws[:, 4:] / FULL
        if self.crop or self.rotate:
            x = self._warp(x, *amounts.T[:4])
        if self.colour:
            x = self._recolour(x, amounts[:, 4:7])
        return self._cut_out(x, amounts[:, -2:]) if self.cutout else x

    def _cut_out(self, x: Tensor, centres: Tensor) -> Tensor:
        """Covers a square with the image's mean colour. As in DeVries and Taylor's, it may reach over the edge."""
        covered = []
        for side, centre in zip(x.shape[1:3], centres.T, strict=True):
            first = (centre * side).long()[:, None] - self.cutout // 2  # (n, 1)
            pixels = torch.arange(side, device=x.device)
            covered.append((pixels >= first) & (pixels < first + self.cutout))  # (n, side)
        square = covered[0][:, :, None, None] & covered[1][:, None, :, None]  # (n, height, width, 1)
        mean = x.mean((1, 2), keepdim=True, dtype=torch.float32).round().to(x.dtype)
        return mean.where(square, x)

    def _warp(self, x: Tensor, zoom: Tensor, right: Tensor, down: Tensor, angle: Tensor) -> Tensor:
        side = 1 - self.crop * zoom.abs()  # the share of each side that stays in view
        angle = angle * math.radians(self.rotate)
        cosine, sine = side * angle.cos(), side * angle.sin()
        aspect = x.shape[1] / x.shape[2]
        # It maps a place in the result to its place in the source, both from -1 to 1 on each axis.
        matrix = torch.stack([cosine, -sine * aspect, right * (1 - side), sine / aspect, cosine, down * (1 - side)], 1)
        x = x.permute(0, 3, 1, 2).float()
        grid = functional.affine_grid(matrix.view(-1, 2, 3), list(x.shape), align_corners=False)
        return functional.grid_sample(x, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)

    def _recolour(self, x: Tensor, amounts: Tensor) -> Tensor:
        brightness, contrast, saturation = (1 + self.colour * amounts).T[:, :, None, None, None]
        x = x * brightness
        x = x.mean((1, 2, 3), keepdim=True).lerp(x, contrast)
        return x.mean(3, keepdim=True).lerp(x, saturation).clamp(0, 255)

    def _move(self, x: Tensor, draws: Tensor) -> Tensor:
        """Shifts, flips and quarter turns, as one lookup of pixels."""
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


def mixup(x: Tensor, y: Tensor, alpha: float, seed: int) -> tuple[Tensor, Tensor]:
    """Blends each example, and its target, with the one before it in the batch (Zhang and others).

    It does what torchvision's MixUp does, which takes only images with classes. `y` holds floats.
    """
    share = np.random.default_rng(seed).beta(alpha, alpha)
    return x.roll(1, 0).lerp_(x, share), y.roll(1, 0).lerp_(y, share)
