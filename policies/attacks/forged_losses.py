from collections.abc import Callable

from fedray.core.arrays import State
from fedray.policies.attacks.base import Attack


class ForgedLosses(Attack):
    """Train a second time, honestly, and report that job's losses with the poisoned update.

    List it beside another attack. No rule that reads only the losses can tell it apart.
    """

    kind: str = "forged_losses"

    def report(self, report: State, honest: Callable[[], State]) -> State:
        return report | {"losses": honest()["losses"]} if "losses" in report else report
