"""Pretraining runs: a warm start, and the attackers' surrogate model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedray.core.errors import InputError
from fedray.core.settings import Count, Settings
from fedray.models.base import AnyModel
from fedray.training.settings import Train

CENTRAL_TRAIN = {
    "epochs": 1,
    "max_steps": None,
    "algorithm": "fedavg",
    "prox_mu": 0.0,
    "keep_optimizer": True,
}


class WarmStart(Settings):
    """A run with no attackers and no defense, whose weights this one starts from."""

    kind: Literal["central", "federated"] = "central"
    """`central` trains on all rows at once; `federated` uses the scenario's clients and
    protocol."""
    rounds: Count = 5
    """A central round is an epoch."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """It is separate from the scenario's seed, so that all seeds of a study share this run."""
    train: Train | None = None
    """Overrides keys of the scenario's `train`."""

    def inherited(self, train: dict[str, Any]) -> dict[str, Any]:
        return train | {"report_losses": False} | (CENTRAL_TRAIN if self.kind == "central" else {})

    def document(self, main: dict[str, Any]) -> dict[str, Any]:
        """The pretraining run's scenario, derived from the dump of the main run's."""
        assert self.train is not None
        kept = {"plugins", "data", "model", "init", "exchange", "backdoor"}
        kept |= {"clients", "protocol", "server"} if self.kind == "federated" else set()
        return {
            "name": "warm-start",
            "seed": self.seed,
            "rounds": self.rounds,
            "clients": {"count": 1, "partition": "iid"},
            "train": self.train.model_dump(),
            "evaluate": {"every": max(1, self.rounds // 10), "split": main["evaluate"]["split"]},
            "checkpoint": main["checkpoint"] | {"keep_mib": 0},
        } | {key: main[key] for key in kept}


class Surrogate(WarmStart):
    """A run with no attackers and no defense. Attacks such as `fgsm` craft adversarial examples
    against its frozen model, and by default add a central one of at most 20 rounds.
    """

    model: AnyModel | None = None
    """By default the scenario's."""
    rows: Literal["all", "attackers"] = "all"
    """Whose training rows it learns from. The `attackers` pool their own."""

    @model_validator(mode="after")
    def _own_rows_are_pooled(self) -> Self:
        if self.rows == "attackers" and self.kind != "central":
            raise InputError("the attackers' rows need `kind: central`.", ("rows",))
        return self

    def document(self, main: dict[str, Any]) -> dict[str, Any]:
        assert self.model is not None
        overrides = {"name": "surrogate", "model": self.model.model_dump(mode="json")}
        return super().document(main) | overrides | {"init": None, "backdoor": None}
