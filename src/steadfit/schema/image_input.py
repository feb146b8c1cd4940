"""How an image becomes a network's input."""

from typing import Literal

from steadfit.schema.base import Frozen


class ImageInput(Frozen):
    kind: Literal["image"] = "image"
    height: int
    width: int
    channels: Literal[1, 3]
    value_range: tuple[float, float] | None = None  # the values of a 16-bit or float image that become 0 and 255

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)
