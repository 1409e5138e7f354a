"""The shared memory into which client actors write their uploads."""

from contextlib import closing

import pytest

from fedray.actors.transport.local import AVAILABLE, SharedBuffer

pytestmark = pytest.mark.skipif(not AVAILABLE, reason="needs Linux")


def test_a_row_is_given_out_again_only_after_its_release():
    with closing(SharedBuffer(rows=4, width=3)) as buffer:
        assert (buffer.acquire(2), buffer.acquire(1), buffer.acquire(2)) == ([0, 1], [2], [])
        buffer.assign(1, serial=11)
        # A job that was computed elsewhere has no row, and a second release frees nothing more.
        for serial in (11, 11, 99):
            buffer.release(serial)
        assert (buffer.acquire(2), buffer.acquire(1)) == ([1, 3], [])


def test_what_an_actor_wrote_stays_readable_after_closing():
    with closing(SharedBuffer(rows=2, width=3)) as buffer:
        buffer.address.open().numpy()[1] = [1, 2, 3]
    assert buffer.matrix.tolist() == [[0, 0, 0], [1, 2, 3]]
    with pytest.raises(FileNotFoundError):
        buffer.address.open()
