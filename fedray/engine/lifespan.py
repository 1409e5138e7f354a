"""How long a backdoor outlives its attack."""

from dataclasses import dataclass

from fedray.tasks.task import Metrics

HELD = 0.5


@dataclass
class Lifespan:
    last_attacked: int = 0
    """The last round in which an attacked update arrived."""
    last_held: int = 0

    def metrics(self, round_: int, evaluation: Metrics) -> Metrics:
        """While the backdoor still holds, the lifespan is only a lower bound."""
        holds = evaluation.get("backdoor_accuracy", 0) > HELD
        self.last_held = round_ if holds else self.last_held
        if "backdoor_accuracy" not in evaluation or not self.last_attacked:
            return {}
        lifespan = max(0, self.last_held - self.last_attacked)
        return {"backdoor_lifespan": float(lifespan), "backdoor_still_holds": float(holds)}
