import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT

from steadfit.errors import UserError
from steadfit.networks.augment import FULL, Augmentation
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.runs import resolve_run

PIXELS = torch.randint(0, 256, (3, 6, 6, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def applied(augmentation, x, *amounts):
    return augmentation.apply(x, torch.tensor([[0] * 4 + [FULL * amount for amount in amounts]] * len(x)))


def test_a_rotation_by_90_degrees_is_a_quarter_turn():
    turned = applied(Augmentation(rotate=90), PIXELS, 0, 0, 0, 1, 0, 0, 0)
    torch.testing.assert_close(turned, PIXELS.rot90(1, (1, 2)).float(), atol=1e-3, rtol=0)


def test_a_crop_fills_the_picture_with_one_part():
    x = torch.zeros(1, 8, 12, 1)
    x[:, :5, 5:] = 200
    assert applied(Augmentation(crop=0.5), x, 1, 1, -1, 0, 0, 0, 0).min() == pytest.approx(200)


def test_colour_by_hand():
    x = torch.tensor([100, 200], dtype=torch.uint8).view(1, 1, 2, 1)
    assert applied(Augmentation(colour=0.5), x, 0, 0, 0, 0, -1, 1, 1).flatten().tolist() == [37.5, 112.5]


@given(st.floats(0, 0.9), st.floats(0, 180), st.floats(0, 0.9), st.integers(0, 99))
def test_images_stay_images_and_the_shifts_stay_the_same(crop, rotate, colour, seed):
    augmentation = Augmentation(1, True, False, crop, rotate, colour)
    draws = augmentation.draw(seed, 2, len(PIXELS))
    x = augmentation.apply(PIXELS, torch.tensor(draws))
    assert x.shape == PIXELS.shape
    assert 0 <= x.min() <= x.max() <= 255.001
    assert np.array_equal(draws[:, :4], Augmentation(1, True).draw(seed, 2, len(PIXELS)))


def test_turns_need_the_images_to_be_square_when_they_are_augmented(monkeypatch):
    monkeypatch.chdir(ROOT)
    settings, _ = resolve_run(
        {"dataset": "d", "recipe": "cnn", "image_size": 32, "augment": {"turns": True}}, {"d": DatasetFacts()}
    )
    settings.check_input((48, 80, 3))
    with pytest.raises(UserError, match="needs square images"):
        settings.check_input((24, 40, 3))
