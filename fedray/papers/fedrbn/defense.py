from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.core.settings import Count, Fraction, Whole
from fedray.core.updates import Updates
from fedray.models.base import Model
from fedray.policies.defenses.base import Context, Stage
from fedray.tasks.task import Task

SHARPNESS = 100


class FedRbn(Stage):
    """The clients in `able` train adversarially, and the others borrow their adversarial BatchNorm
    statistics, weighted by softmax(100 x the similarity of the clean statistics). It rejects
    nobody.

    It needs `model: {kind: unet, norm: dual}`; metrics are means over the clients' local models.
    Hong et al., "Federated Robustness Propagation".
    """

    kind: str = "fedrbn"
    per_client: ClassVar[bool] = True
    needs_reports: ClassVar[bool] = True
    able: Annotated[list[Whole], Field(min_length=1)] = [0, 1]
    """The clients who train on half clean and half PGD loss, from their second job on."""
    epsilon: Fraction = 8 / 255
    steps: Count = 7

    def check(self, model: Model, task: Task, seed: int) -> None:
        if getattr(model, "norm", None) != "dual":
            raise InputError("fedrbn needs `model: {kind: unet, norm: dual}`.")

    def transform(self, updates: Updates, context: Context) -> Tensor:
        reports = dict(zip(updates.clients.tolist(), updates.reports, strict=True))
        lenders: State = context.state.get("lenders", {})
        for client in sorted(reports.keys() & self.able):
            context.tell(client, {"train_against": {"epsilon": self.epsilon, "steps": self.steps}})
            if reports[client]["trained_adversarially"]:
                lenders = lenders | {str(client): reports[client]}
        context.state["lenders"] = lenders
        for client in sorted(reports.keys() - self.able) if lenders else ():
            similarity = torch.stack(
                [_similarity(reports[client], one) for one in lenders.values()]
            )
            lent = torch.stack(
                [torch.tensor(r["adversarial_statistics"]) for r in lenders.values()]
            )
            mixed = (SHARPNESS * similarity).softmax(dim=0) @ lent
            context.tell(client, {"borrowed_statistics": mixed.numpy()})
        return updates.rows


def _similarity(one: State, other: State) -> Tensor:
    """The mean cosine over each layer's means and variances."""
    parts = (torch.tensor(r["clean_statistics"]).split(r["statistic_sizes"]) for r in (one, other))
    return torch.stack(
        [torch.cosine_similarity(a, b, 0) for a, b in zip(*parts, strict=True)]
    ).mean()
