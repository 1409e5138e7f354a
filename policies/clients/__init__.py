"""Client algorithms: how a client's local training differs from plain SGD."""
