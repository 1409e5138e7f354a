"""How a defended server combines the clients' buffers, such as BatchNorm's statistics.

They can't pass the chain beside the weights: they are values and not changes, on scales of their
own, and a rule that judges the weights never sees them.
"""

import torch
from torch import Tensor

from fedray.core import geometry

WINDOW = 30
"""Fewer different clients in a round are filled up with those of earlier rounds. Among ten, even a
small share of attackers is sooner or later half of a round, and clients inherit a bad variance for
dozens of rounds."""
FEWEST_PEERS = 3
DEVIATIONS = 3


def robust_buffers(
    current: Tensor,
    accepted: dict[int, Tensor],
    compared: dict[int, Tensor],
    earlier: dict[int, Tensor],
    clients: int,
) -> tuple[Tensor, dict[int, Tensor]]:
    """The new buffers, and the next round's `earlier`. The dicts hold each client's latest upload.

    The result is the median of the accepted clients. That says little if they are few, as under
    Krum or FedAsync, so it may leave the current value only as far as is usual among the clients
    that the chain `compared`: their median, give or take three median absolute deviations. Those
    others can thus hold a change back, but never cause one.
    """
    compared = {client: row.clone() for client, row in compared.items()}
    older = [item for item in earlier.items() if item[0] not in compared]
    peers = dict([*older, *compared.items()][-max(WINDOW, len(compared)) :])
    padding = [current] * (min(FEWEST_PEERS, clients) - len(peers))
    rows = torch.stack([*peers.values(), *padding])
    center = geometry.median(rows)
    spread = DEVIATIONS * geometry.median((rows - center).abs())
    low, high = torch.minimum(current, center - spread), torch.maximum(current, center + spread)
    combined = geometry.median(torch.stack(list(accepted.values()))).clamp(low, high)
    return combined, dict(list(peers.items())[-WINDOW:])
