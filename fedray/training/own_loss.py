"""A user's training loss, in the form that the trainers expect."""

from functools import partial

from torch import Tensor, nn

from fedray.core.errors import RunError
from fedray.core.shapes import described
from fedray.core.targets import Call
from fedray.models.one_logit import as_returned


class OwnLoss:
    def __init__(self, call: Call) -> None:
        target = call.resolve()
        self.function = call.call() if isinstance(target, type) else partial(target, **call.args)

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss for each example. A mean over the batch counts for each of them."""
        if isinstance(self.function, nn.Module):
            self.function.to(labels.device)
        loss = self.function(as_returned(outputs), labels)
        if not isinstance(loss, Tensor) or loss.shape not in ((), (len(labels),)):
            found = described(loss)
            raise RunError(f"train.loss returned {found}, where one value or one a row is due.")
        return loss.expand(len(labels))
