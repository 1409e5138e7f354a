"""A backdoor's peak and mean accuracy over a run, and how long it outlasts its attack."""

from dataclasses import dataclass

from fedray.tasks.task import Metrics

HELD = 0.5


@dataclass
class Lifespan:
    last_attacked: int = 0
    """The last round in which an attacked update arrived."""
    last_held: int = 0
    evaluations: int = 0
    peak: float = 0.0
    backdoor_sum: float = 0.0
    accuracy_sum: float = 0.0

    def metrics(self, round_: int, evaluation: Metrics) -> Metrics:
        """While the backdoor still holds, the lifespan is only a lower bound."""
        if (success := evaluation.get("backdoor_accuracy")) is None:
            return {}
        self.last_held = round_ if success > HELD else self.last_held
        self.evaluations, self.peak = self.evaluations + 1, max(self.peak, success)
        self.backdoor_sum += success
        self.accuracy_sum += evaluation["accuracy"]
        metrics = {
            "accuracy_mean": self.accuracy_sum / self.evaluations,
            "backdoor_accuracy_mean": self.backdoor_sum / self.evaluations,
            "backdoor_accuracy_peak": self.peak,
        }
        if self.last_attacked:
            metrics["backdoor_lifespan"] = float(max(0, self.last_held - self.last_attacked))
            metrics["backdoor_still_holds"] = float(success > HELD)
        return metrics
