import pytest

from fedray.actors.cluster import connection


def _refuse(*_, **__):
    pytest.fail("unit tests use no Ray. Use support.in_process, or move it to tests/integration.")


@pytest.fixture(autouse=True)
def _without_ray(monkeypatch):
    monkeypatch.setattr(connection, "ensure_running", _refuse)
    monkeypatch.setattr(connection, "_init", _refuse)
    # An integration test may have left a Ray running in this process.
    monkeypatch.setattr(connection, "running", lambda: False)
