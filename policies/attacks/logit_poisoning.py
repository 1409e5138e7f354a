"""The attacks of Cho et al., "A Evaluation on Robustness of Knowledge Distillation-based
Federated Learning": upload v + mu x p in place of the logits v.
"""

from typing import ClassVar, Literal

from torch import Tensor

from fedray.core.payload import PayloadKind
from fedray.core.settings import NonNegative
from fedray.core.streams import normal_like
from fedray.policies.attacks.base import Attack, UploadView


class Gma(Attack):
    """Add mu x N(0, 1) to every logit, drawn afresh for each upload.

    Cho et al., "A Evaluation on Robustness of Knowledge Distillation-based Federated Learning".
    """

    kind: str = "gma"
    only_for: ClassVar[PayloadKind | None] = "logits"
    mu: NonNegative = 100.0

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        return update + self.mu * normal_like(update, view.rng)


class Sma(Attack):
    """Upload v - mu x v for the logits v. Among n clients who agree, the mean flips at mu > n.

    Cho et al., "A Evaluation on Robustness of Knowledge Distillation-based Federated Learning".
    """

    kind: str = "sma"
    only_for: ClassVar[PayloadKind | None] = "logits"
    mu: NonNegative = 100.0
    direction: Literal["logits", "sign"] = "logits"
    """The paper's words also fit v - mu x sign(v), which `sign` gives."""

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        return update - self.mu * (update if self.direction == "logits" else update.sign())
