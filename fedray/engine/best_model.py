"""Keeping the model of the round that scores best on the validation rows."""

from collections.abc import Mapping
from math import inf, isnan
from typing import Any

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.errors import InputError, suggest
from fedray.exchanges.base import Evaluation, ExchangeServer
from fedray.tasks.task import Metrics

ERRORS = ("loss", "perplexity", "rmse", "mae")


def check_keep_best(setup: Setup) -> None:
    metric, known = setup.scenario.evaluate.keep_best, (*setup.task.metrics, *setup.plan.metrics)
    key = "evaluate", "keep_best"
    if metric is not None and metric not in known:
        raise InputError(f"it can't go by {metric!r}. {suggest(metric, known)}", key)
    if metric is not None and not len(setup.task.splits["validation"]):
        raise InputError("there are no validation rows. Set data.validation_fraction.", key)


class BestModel:
    """Of equal rounds it keeps the first."""

    def __init__(self, metric: str, split: str, exchange: ExchangeServer) -> None:
        self.metric, self.split, self.exchange = metric, split, exchange
        self.sign = -1 if metric.endswith(ERRORS) else 1
        self.best: State = {}

    def evaluation(self, round_: int, states: Mapping[int, State]) -> Evaluation:
        """The usual one, and that on the validation rows. Merging it compares the round's model."""
        exchange, parts = self.exchange, self.exchange.evaluated_state
        kept = {
            c: {key: state[key] for key in parts if key in state} for c, state in states.items()
        }
        candidate = {"round": round_, "version": exchange.version, "states": kept}
        validation = exchange.evaluation(round_, states, "validation", last=False)

        def merge(found: list[Any]) -> Metrics:
            value = (metrics := validation.merge(found))[self.metric]
            if not self.best or self._merit(value) > self._merit(self.best["value"]):
                self.best = candidate | {"value": value}
            shown = metrics if self.split == "validation" else {}
            return shown | {f"validation_{self.metric}": value}

        compared = Evaluation(validation.jobs, merge)
        if self.split == "validation":
            return compared
        return Evaluation.joined([exchange.evaluation(round_, states, self.split, False), compared])

    def _merit(self, value: float) -> float:
        return -inf if isnan(value) else self.sign * value

    def restore_best(self) -> Evaluation:
        """Put the best model in the last one's place, and return its final evaluation."""
        round_, self.exchange.version = self.best["round"], self.best["version"]
        chosen = {f"validation_{self.metric}": self.best["value"], "best_round": round_}
        final = self.exchange.evaluation(round_, self.best["states"], self.split, last=True)
        return Evaluation.joined([final, Evaluation([], lambda _: chosen)])
