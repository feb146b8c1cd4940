"""Arrays as pictures that can be inlined in a page."""

import base64
import io

import numpy as np
from PIL import Image

LARGEST_SIDE = 224  # pixels. Pages show nothing larger.
SHARP_SIDE = 64  # up to this size each pixel is shown as a square, and stored without loss

WHITE, BLUE, ORANGE = np.array([255, 255, 255]), np.array([31, 95, 168]), np.array([200, 98, 20])
GLOW = np.array([255, 70, 0])


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def example_picture(pixels: np.ndarray, side: int = LARGEST_SIDE) -> str:
    """`pixels` is uint8 (height, width, channels)."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((side, side))
    return _encode(image, "png" if max(pixels.shape[:2]) <= SHARP_SIDE else "webp")


def heated(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lays the heat over a grey copy of the image, whose colours could pass for heat. A small one is enlarged."""
    factor = max(1, LARGEST_SIDE // max(heat.shape))
    grey, heat = (plane.repeat(factor, 0).repeat(factor, 1)[..., None] for plane in (pixels.mean(axis=2), heat))
    share = 0.75 * heat**2
    return (0.8 * grey * (1 - share) + share * GLOW).astype(np.uint8)


def weight_picture(weights: np.ndarray) -> str:
    """Draws one unit's (height, width, channels), scaled to its largest weight. Three channels show as a colour."""
    scaled = weights / (np.abs(weights).max() or 1)
    colours = 127.5 * (1 + scaled) if weights.shape[2] == 3 else _tint(scaled[..., 0])
    return example_picture(colours.round().astype(np.uint8))


def confusion_picture(matrix: np.ndarray) -> str:
    """Draws a pixel for each cell: blue on the diagonal, orange for mistakes. It is translucent, for both themes."""
    colours = np.where(np.eye(len(matrix), dtype=bool)[..., None], BLUE.astype(np.uint8), ORANGE.astype(np.uint8))
    return _encode(Image.fromarray(np.dstack([colours, (255 * confusion_shades(matrix)).astype(np.uint8)])), "png")


def confusion_shades(matrix: np.ndarray) -> np.ndarray:
    """Returns a shade from 0 to 1 for each cell's share of its row. The square root keeps rare mistakes visible."""
    return np.sqrt(matrix / np.maximum(matrix.sum(1, keepdims=True), 1))


def _tint(values: np.ndarray) -> np.ndarray:
    """-1 is orange, 0 white and 1 blue."""
    return WHITE + np.abs(values)[..., None] * (np.where(values[..., None] > 0, BLUE, ORANGE) - WHITE)


def _encode(image: Image.Image, kind: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=70, method=2)
    return data_url(kind, buffer.getvalue())
