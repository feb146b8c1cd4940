"""The pretrained network as models of format 1 hold it: with timm's head, and at the published size if fixed."""

import torch
from torch import Tensor, nn

from steadfit.errors import require_extra
from steadfit.schema.network import PretrainedSettings


class TimmClassifier(nn.Module):
    channels_last = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: object) -> None:
        super().__init__()
        require_extra("pretrained")
        import timm

        settings = PretrainedSettings.model_validate(arguments)
        settings.check_backbone()
        self.backbone = timm.create_model(settings.backbone, num_classes=num_classes)
        published = self.backbone.pretrained_cfg
        self.fixed_size = published["input_size"][1:] if published.get("fixed_input_size") else None
        self.seen_shape = (len(published["mean"]), *(self.fixed_size or input_shape[1:]))
        self.register_buffer("mean", torch.zeros(len(published["mean"]), 1, 1))
        self.register_buffer("deviation", torch.ones(len(published["std"]), 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if self.fixed_size:
            x = nn.functional.interpolate(x, self.fixed_size, mode="bilinear")
        return self.backbone((x - self.mean) / self.deviation)
