"""Wide matrices are worked on by several threads, with the same bits."""

import pytest
import torch

from fedray.core import geometry
from fedray.core.blocks import FEWEST_SHARED_COLUMNS, using_threads
from fedray.core.streams import normal_like, stream


def test_noise_and_inner_products_do_not_depend_on_the_threads():
    found = []
    for threads in (1, 3):
        with using_threads(threads):
            noise = normal_like(torch.empty(4, 2 * FEWEST_SHARED_COLUMNS + 5), stream(0, "test"))
            found.append((noise, geometry.gram(noise)))
    assert all(map(torch.equal, *found))
    torch.testing.assert_close(found[0][1], noise.double() @ noise.double().T)
    blocks = noise.flatten()[: 2**22].view(32, -1)
    torch.testing.assert_close(blocks.cov(), torch.eye(32), atol=0.02, rtol=0)
    assert noise.mean().item() == pytest.approx(0, abs=0.003)
