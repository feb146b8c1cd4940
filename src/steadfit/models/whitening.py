"""A fixed first layer that removes the correlation between neighbouring pixels. Training gets going much sooner."""

import torch
from torch import Tensor, nn

SIDE = 2
FLOOR = 5e-4  # added to each variance, so that directions of pure noise are not blown up


class Whitening(nn.Conv2d):
    """Its filters are the principal components of 2×2 patches, at unit variance and with both signs."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 2 * channels * SIDE**2, SIDE, bias=False)
        self.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        patches = nn.functional.unfold(images, SIDE).transpose(1, 2).flatten(0, 1)  # (patches, channels × 2 × 2)
        variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
        filters = (directions / (variances + FLOOR).sqrt()).T
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))
