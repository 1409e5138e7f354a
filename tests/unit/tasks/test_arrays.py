"""Tasks that plugins make from arrays."""

import numpy as np
import pytest
import torch

from fedray import InputError
from fedray.extend import Data, task_from_arrays
from fedray.models.convolutional import Cnn
from fedray.tasks.images.triggers import Patch

PIXELS = np.random.default_rng(0).integers(256, size=(40, 3, 8, 10), dtype=np.uint8)
LABELS = np.arange(40) % 2
DATA = Data(kind="arrays")


@pytest.mark.parametrize(
    "images",
    [PIXELS, PIXELS / 255, PIXELS.astype(float), torch.tensor(PIXELS), PIXELS / 127.5 - 1],
    ids=["bytes", "unit", "whole floats", "tensor", "centred"],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_arrays_of_images(images, order):
    task = task_from_arrays(DATA, np.asarray(images).transpose(order), LABELS[:, None], 10)
    inputs, labels = task.batch(task.splits["test"], np.arange(10))
    np.testing.assert_allclose(inputs, PIXELS[30:] / 255, atol=1e-6)
    assert labels.tolist() == LABELS[30:].tolist()
    assert Cnn().build(task)(Patch().trigger_for(task).stamp(inputs)).shape == (10, 2)


@pytest.mark.parametrize("images", [PIXELS[:, 0], PIXELS[:, 0, :, :8] / 255])
def test_arrays_of_grey_images(images):
    task = task_from_arrays(DATA, images, LABELS)
    inputs, _ = task.batch(task.splits["test"], np.arange(4))
    assert task.image_shape == (1, *images.shape[1:]) and Cnn().build(task)(inputs).shape == (4, 2)
    assert task_from_arrays(DATA, images, LABELS, images=False).image_shape is None


def test_arrays_with_owners():
    rows = np.arange(40)
    task = task_from_arrays(DATA, rows[:, None], LABELS, owners=rows // 10)
    assert (task.owners == task.splits["train"].inputs[:, 0] // 10).all()
    with pytest.raises(InputError, match="one owner for each input"):
        task_from_arrays(DATA, rows[:, None], LABELS, owners=[1, 2])
    with pytest.raises(InputError, match=r"\(N,\) or \(N, 1\)"):
        task_from_arrays(DATA, rows[:, None], np.eye(2)[LABELS])
