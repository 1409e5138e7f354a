"""How a defended server combines the clients' buffers, such as BatchNorm's statistics.

They can't pass the chain beside the weights: they are values and not changes, on other scales, and
a rule that judges the weights never sees them.
"""

import torch
from torch import Tensor

from fedray.core import geometry

WINDOW = 30
"""The number of clients that buffers are compared with. A smaller round is filled up with clients
of earlier rounds. Among only ten, even a small share of attackers is sooner or later half of a
round, and clients inherit a bad variance for dozens of rounds."""
FEWEST_PEERS = 3
DEVIATIONS = 3


def robust_buffers(
    current: Tensor,
    accepted: dict[int, Tensor],
    compared: dict[int, Tensor],
    earlier: dict[int, Tensor],
    clients: int,
) -> tuple[Tensor, dict[int, Tensor]]:
    """Return the new buffers, and the next `earlier`. The dicts hold each client's latest upload.

    The result is the median of the accepted clients. That is not robust if they are few, as under
    Krum or FedAsync. So a buffer may move from its current value only up to the range of the
    clients that the chain `compared`: their median, plus or minus three median absolute deviations.
    Rejected clients can thus hold a change back, but never cause one.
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
