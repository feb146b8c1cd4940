"""What the training loop is told. It is plain Python, so that the loop runs without the rest of steadfit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.networks.augment import Augmentation
from steadfit.networks.process_group import ProcessGroup

Transform = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class LoopSettings:
    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    schedule: Callable[..., Any]  # as `learning_rate` takes it
    batch_size: int
    steps: int
    validate_every: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    mixup: float = 0
    new_transform: Callable[[], Transform | None] = lambda: None
    new_callbacks: Callable[[], list[Callback]] = list
    ema: float | None = None
    clip_gradients: float | None = None
    accumulate: int = 1
    keep: Literal["best", "loss", "last"] = "best"  # the weights with the best score, the lowest loss, or the last
    patience: int | None = None  # validations without a new best, after which training stops
    target: float | None = None  # a validation score at which training stops
    watch_layers: bool = False
    device: str = "cpu"
    bf16: bool = False
    group: ProcessGroup = field(default_factory=ProcessGroup)

    @property
    def validations(self) -> list[int]:
        """The steps after which the model is validated."""
        return [*range(self.validate_every, self.steps, self.validate_every), self.steps]

    def next_validation(self, step: int) -> int:
        return min(self.steps, (step // self.validate_every + 1) * self.validate_every)
