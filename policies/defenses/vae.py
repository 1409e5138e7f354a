"""A filter by the reconstruction error of a variational autoencoder."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fedray.core.settings import Count
from fedray.core.streams import stream, torch_seeded
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage

HIDDEN, LATENT, STEPS = 64, 8, 100


class VaeFilter(Stage):
    """Reject the updates that a VAE reconstructs worse than the round's mean, on a fixed random
    subset of the coordinates. The VAE is fitted to the server's own latest updates.

    It stands in for the "Li et al." of the k-FedShield paper, which we could not identify, and
    follows the idea of Li et al., "Learning to Detect Malicious Clients for Robust Federated
    Learning".
    """

    kind: str = "vae_filter"
    needs_trusted: ClassVar[bool] = True
    compares: ClassVar[bool] = True
    coordinates: Count = 1000
    history: Count = 32
    """How many of the server's updates it is fitted to; one is added each round."""

    def keep(self, updates: Updates, context: Context) -> Tensor:
        size, rng = updates.rows.shape[1], stream(context.server.seed, "subset", context.name)
        subset = torch.from_numpy(rng.choice(size, min(size, self.coordinates), replace=False))
        # The VAE is tiny and takes many steps, which a device would only slow down.
        trusted = context.trusted_update()[subset].cpu()
        seen = [*context.state.get("seen", []), trusted][-self.history :]
        context.state["seen"] = seen
        scale = torch.stack(seen).square().mean().sqrt().clamp_min(1e-12)
        with torch_seeded(context.rng):
            reconstruct = _fitted(torch.stack(seen).float() / scale)
        samples = (updates.rows[:, subset].cpu() / scale).float()
        with torch.no_grad():
            errors = (reconstruct(samples) - samples).double().square().sum(dim=1)
        finite = errors.isfinite()
        context.log(score=errors.nan_to_num(torch.inf, torch.inf))
        keep: Tensor = finite & (errors <= errors[finite].mean())
        return keep


class _Vae(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.Linear(size, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT)
        )
        self.decode = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, size))

    def forward(self, samples: Tensor) -> Tensor:
        decoded: Tensor = self.decode(self.encode(samples)[:, :LATENT])
        return decoded

    def loss(self, samples: Tensor) -> Tensor:
        mean, log_variance = self.encode(samples).chunk(2, dim=1)
        drawn = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        total: Tensor = (self.decode(drawn) - samples).square().sum() + divergence
        return total / (2 * len(samples))


@torch.enable_grad()
def _fitted(samples: Tensor) -> _Vae:
    vae = _Vae(samples.shape[1])
    optimizer = torch.optim.Adam(vae.parameters(), lr=0.001)
    for _ in range(STEPS):
        optimizer.zero_grad()
        vae.loss(samples).backward()
        optimizer.step()
    return vae
