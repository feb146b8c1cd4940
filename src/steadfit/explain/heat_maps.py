"""Where in an image a model found its answer: by a network's gradients, or else by covering each part in turn."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from steadfit.explain.answer import Answer, innermost
from steadfit.models.probe import Probe

COVER, STEPS = 2, 8  # the image is a grid of 8×8 cells, and a cover hides 2×2 of them
BLUR = 0.07  # of the image's side


def heat_maps(answer: Answer, images: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns float32 (n, height, width), each map from 0 to 1. `images` are uint8, and may be a table's cells."""
    maps, model = [], innermost(answer.folds[0].model)
    in_torch = isinstance(model, Probe) or hasattr(model, "network") or answer.folds[0].input.kind == "table"
    for image, output in zip(images, outputs.tolist(), strict=True):
        found = None
        if in_torch:
            from steadfit.explain.gradients import by_gradient  # torch takes seconds to import

            found = by_gradient(answer, image, output)
        maps.append(_smoothed(_by_covering(answer, image, output) if found is None else found, *image.shape[:2]))
    return np.array(maps, np.float32)


def _by_covering(answer: Answer, image: np.ndarray, output: int) -> np.ndarray:
    corners = np.argwhere(np.ones((STEPS + COVER - 1,) * 2)) - COVER + 1
    steps = np.arange(STEPS)
    down, across = ((steps >= edge[:, None]) & (steps < edge[:, None] + COVER) for edge in corners.T)
    cells = down[:, :, None] & across[:, None]  # (covers, steps, steps)
    rows, columns = (np.arange(side) * STEPS // side for side in image.shape[:2])
    covered = np.where(cells[:, rows][:, :, columns, None], np.median(image, axis=(0, 1)).astype(np.uint8), image)
    evidence = answer.evidence(np.concatenate([image[None], covered]), output)
    return np.tensordot(evidence[0] - evidence[1:], cells, 1)


def _smoothed(coarse: np.ndarray, height: int, width: int) -> np.ndarray:
    enlarged = np.asarray(Image.fromarray(coarse.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))
    heat = gaussian_filter(enlarged, (BLUR * height, BLUR * width)).clip(min=0)
    return (heat - heat.min()) / (np.ptp(heat) or 1)
