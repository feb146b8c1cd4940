"""A timm backbone with a new classifier on top."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from steadfit.errors import UserError, require_extra, without_password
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
        require_extra("pretrained")
        self.settings.check_backbone()
        self.backbone = self._create(pretrained=False)
        published = self.backbone.pretrained_cfg
        self.fixed_size = published["input_size"][1:] if published.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(published["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(published["std"]).view(-1, 1, 1))
        if self.settings.freeze:
            self.backbone.requires_grad_(False)
            self.backbone.get_classifier().requires_grad_(True)

    def _create(self, pretrained: bool) -> Any:
        import timm

        settings = self.settings
        return timm.create_model(
            settings.backbone, pretrained, num_classes=self.num_classes, drop_rate=settings.dropout
        )

    def prepare(self, sample: Tensor) -> None:
        """Load the published weights. Only training calls this: a saved model has its own."""
        try:
            published = self._from_cache() or self._create(pretrained=True)
        except Exception as error:  # Hugging Face lets its HTTP library's errors through, and those vary by release
            cause = without_password(f"{type(error).__name__}: {error}".splitlines()[0])
            raise UserError(
                f'The weights of "{self.settings.backbone}" could not be downloaded from huggingface.co. '
                f"Check the connection and any proxy, and run again. ({cause})"
            ) from error
        self.backbone.load_state_dict(published.state_dict())

    def _from_cache(self) -> Any:
        """Unless offline, Hugging Face asks its server even about cached weights, and a proxy's error stops it."""
        from huggingface_hub import constants

        was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
        random_state = torch.get_rng_state()
        try:
            return self._create(pretrained=True)
        except OSError:
            torch.set_rng_state(random_state)  # so that the new classifier starts alike after a download
            return None
        finally:
            constants.HF_HUB_OFFLINE = was_offline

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
