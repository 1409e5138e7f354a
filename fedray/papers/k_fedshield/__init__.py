"""k-FedShield: its model, its detector and its defense."""
