"""Where metrics are served by default. It imports nothing, so that the command starts quickly."""

LOOPBACK = "127.0.0.1"
