"""FedRBN's client side: a clean and an adversarial BatchNorm, both kept on the client."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedray.core.arrays import State
from fedray.core.layout import gather, scatter, travelling_buffers
from fedray.core.self_trained import SelfTrained
from fedray.models.unet import NORMS
from fedray.policies.attacks.perturbations import gradient_ascent


class DualNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stays_local, self.side = True, "clean"
        self.copies = nn.ModuleDict(
            {side: nn.BatchNorm2d(channels) for side in ("clean", "adversarial")}
        )

    def forward(self, features: Tensor) -> Tensor:
        normalised: Tensor = self.copies[self.side](features)
        return normalised


class DualNormNetwork(SelfTrained):
    """It predicts through the clean copies."""

    personal = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.norms = [part for part in network.modules() if isinstance(part, DualNorm)]
        self.feedback: State = {}

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images)
        return logits

    def heed(self, feedback: State) -> None:
        self.feedback = feedback
        if "borrowed_statistics" in feedback:
            scatter(self._statistics("adversarial"), feedback["borrowed_statistics"])

    def objective(
        self, inputs: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        def loss_of(images: Tensor) -> Tensor:
            return loss(self(images), labels).mean()

        if attack := self.feedback.get("train_against"):
            epsilon = attack["epsilon"]
            start = inputs + epsilon * (2 * torch.rand_like(inputs) - 1)
            with self._adversarial(learning=False):
                adversarial = gradient_ascent(
                    loss_of, inputs, start, epsilon, epsilon / 4, attack["steps"]
                )
        elif "borrowed_statistics" in self.feedback:
            adversarial = inputs
        else:
            return (clean := loss_of(inputs)), clean
        clean = loss_of(inputs)
        with self._adversarial(learning=bool(attack)):
            return (clean + loss_of(adversarial)) / 2, clean

    def report(self) -> State:
        clean = self._statistics("clean")
        return {
            "trained_adversarially": "train_against" in self.feedback,
            "statistic_sizes": [len(tensor) for tensor in clean],
            "clean_statistics": gather(clean).cpu().numpy(),
            "adversarial_statistics": gather(self._statistics("adversarial")).cpu().numpy(),
        }

    def _statistics(self, side: str) -> list[Tensor]:
        copies = (norm.copies[side] for norm in self.norms)
        return [tensor for copy in copies for tensor in travelling_buffers(copy).values()]

    @contextmanager
    def _adversarial(self, learning: bool) -> Iterator[None]:
        for norm in self.norms:
            norm.train(learning).side = "adversarial"
        yield
        for norm in self.norms:
            norm.train().side = "clean"


NORMS["dual"] = DualNorm, DualNormNetwork
