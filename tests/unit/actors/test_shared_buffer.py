"""The shared memory into which client actors write their uploads."""

from contextlib import closing

import pytest

from fedray.actors.transport.local import AVAILABLE, SharedBuffer

pytestmark = pytest.mark.skipif(not AVAILABLE, reason="needs Linux")


def test_a_row_is_given_out_again_only_after_its_release():
    with closing(SharedBuffer(rows=4, width=3)) as buffer:
        first, second = buffer.acquire([10, 11]), buffer.acquire([12])
        assert len({*first.values(), *second.values()}) == 3
        # A job that was computed elsewhere has no row, and a second release frees nothing more.
        for serial in (11, 11, 99):
            buffer.release(serial)
        assert len(buffer.free) == 2
        third = buffer.acquire([13, 14])
        assert third[13] == first[11]
        assert {first[10], second[12], *third.values()} == {0, 1, 2, 3}


def test_what_an_actor_wrote_stays_readable_after_closing():
    with closing(SharedBuffer(rows=2, width=3)) as buffer:
        row = buffer.acquire([7, 8])[8]
        buffer.address.open()[row] = [1, 2, 3]
    assert buffer.matrix.tolist() == [[0, 0, 0], [1, 2, 3]]
    with pytest.raises(FileNotFoundError):
        buffer.address.open()
