"""The parts of the sequential trainer's step, each as a `Steering`."""

from dataclasses import dataclass

from torch import Tensor, nn

from fedray.core.arrays import State
from fedray.core.self_trained import SelfTrained
from fedray.core.shapes import checked_like
from fedray.training.job import Loss
from fedray.training.steering import Steering


class TaskLoss(Steering):
    """The first hook of a job. It runs the model, and notes the loss of each step."""

    def __init__(self, model: nn.Module, task_loss: Loss) -> None:
        self.model, self.task_loss = model, task_loss
        self.curve: list[Tensor] = []

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        loss = self.task_loss(self.model(inputs), labels).mean()
        self.curve.append(loss.detach())
        return loss


class OwnTraining(TaskLoss):
    """In its place, for a model that brings its own objective."""

    model: SelfTrained

    def __init__(self, model: SelfTrained, task_loss: Loss, feedback: State) -> None:
        super().__init__(model, task_loss)
        model.heed(feedback)

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        loss, recorded = self.model.objective(inputs, labels, self.task_loss)
        self.curve.append(recorded.detach())
        return loss

    def finish(self, report: State) -> State:
        return report | self.model.report()


@dataclass
class SharedOnly(Steering):
    """Hooks that see only the `parameters` that are uploaded. Those come first."""

    inner: Steering
    parameters: list[Tensor]

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.inner.loss(loss, inputs, labels)

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        shared, local = gradients[: len(self.parameters)], gradients[len(self.parameters) :]
        gradients.clear()  # So that a gradient is freed as soon as the hook replaces it.
        pairs = zip(self.parameters, self.inner.gradients(shared), strict=True)
        return [checked_like(like, new, type(self.inner).__name__) for like, new in pairs] + local

    def after_step(self) -> None:
        self.inner.after_step()

    def finish(self, report: State) -> State:
        return self.inner.finish(report)


@dataclass
class GradientClipping(Steering):
    bound: float

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        factor = (self.bound / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for index in range(len(gradients)):
            gradients[index] = gradients[index] * factor
        return gradients
