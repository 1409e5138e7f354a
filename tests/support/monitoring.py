"""What the tests of metrics and deployment files share."""

import socket

from support import ROOT

DEPLOY = ROOT / "deploy"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
