"""Joining a cluster."""

import socket

import pytest
from support import tiny

import fedray


@pytest.mark.parametrize("address", ["ray://127.0.0.1:{port}", "127.0.0.1", "127.0.0.1:{port}"])
def test_an_address_without_a_cluster_is_refused_at_once(address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(fedray.InputError, match=r"no (address of a head|Ray cluster answers)"):
            fedray.run(tiny(), address=address.format(port=unused.getsockname()[1]))
