"""A timm backbone with a new classifier on top."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from steadfit.errors import SettingError, UserError, require_extra, suggest
from steadfit.schema.network import PretrainedSettings


class Pretrained(nn.Module):
    """Takes pixels in 0–1 and applies the backbone's own normalisation. Building it needs no network."""

    channels_last = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        self.settings = PretrainedSettings(**arguments)
        self.num_classes = num_classes
        self.backbone = self._create(pretrained=False)
        published = self.backbone.pretrained_cfg
        self.fixed_size = published["input_size"][1:] if published.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(published["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(published["std"]).view(-1, 1, 1))
        if self.settings.freeze:
            self.backbone.requires_grad_(False)
            self.backbone.get_classifier().requires_grad_(True)

    def _create(self, pretrained: bool) -> Any:
        require_extra("pretrained")
        import timm

        name = self.settings.backbone
        published = timm.list_pretrained()
        if not any(name in (full_name, full_name.split(".")[0]) for full_name in published):
            way_out = suggest(name, published, "`timm.list_pretrained()` gives the names.")
            raise SettingError(f'is "{name}", which timm does not have. {way_out}', "model.backbone")
        return timm.create_model(name, pretrained, num_classes=self.num_classes, drop_rate=self.settings.dropout)

    def prepare(self, sample: Tensor) -> None:
        """Load the published weights. Only training calls this: a saved model has its own."""
        try:
            published = self._create(pretrained=True)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f'The weights of "{self.settings.backbone}" could not be downloaded from huggingface.co. '
                f"Check the connection and run again. ({str(error).splitlines()[0]})"
            ) from error
        self.backbone.load_state_dict(published.state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.freeze:
            for layer in self.backbone.modules():
                if hasattr(layer, "running_mean"):  # frozen means batch norm's statistics too
                    layer.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.fixed_size:
            x = nn.functional.interpolate(x, self.fixed_size, mode="bilinear")
        return self.backbone((x - self.mean) / self.deviation)  # a grey image broadcasts to three channels
