"""Plugin files that several tests load."""

from pathlib import Path

from support import tiny

SHRINK = """
from fedray.extend import Stage

class Shrink(Stage):
    kind: str = "shrink"

    def adjust(self, aggregate, updates, context):
        return aggregate * FACTOR
"""


def plugged(factor, source=SHRINK):
    Path("p.py").write_text(source.replace("FACTOR", factor))
    return tiny(plugins=["p.py"], defense=["shrink"])


STATEFUL = '''
from collections import Counter, defaultdict, deque
import numpy as np, torch
from torch import nn
from fedray.extend import Attack, Model, SelfTrained, Stage

class History(Stage):
    """Reject an update much longer than the same client's first."""
    kind: str = "history"

    def keep(self, updates, context):
        first = context.state.setdefault("first", {})
        pairs = zip(updates.clients.tolist(), updates.rows.norm(dim=1).tolist())
        return torch.tensor([norm <= 3 * first.setdefault(who, norm) for who, norm in pairs])

class Tally(Stage):
    """Scales each row by a number that rests on keys, types and order."""
    kind: str = "tally"

    def transform(self, updates, context):
        state = context.state
        seen, lately = state.setdefault("seen", Counter()), state.setdefault(0, deque(maxlen=3))
        pairs = list(zip(updates.clients.tolist(), updates.staleness.tolist()))
        seen.update(pairs)
        lately.append(updates.rows.mean().bfloat16())
        state["drift"] = state.get("drift", np.float32(1)) * np.float32(0.97)
        factors = [1 / seen[pair] ** 0.1 + float(sum(lately) + state["drift"]) for pair in pairs]
        return updates.rows * torch.tensor(factors)[:, None] / 2

class Hint(Stage):
    """Tells each client a tensor, and scales the aggregate by what they report."""
    kind: str = "hint"

    def adjust(self, aggregate, updates, context):
        heard = context.state.setdefault("heard", defaultdict(list))
        for client, report in zip(updates.clients, updates.reports):
            heard[int(client)].append(report["echo"])
            context.tell(client, {"bias": {(0, "last"): aggregate[-10:].half()}})
        echoes = [echo[1].sum() for own in heard.values() for echo in own if type(echo) is tuple]
        return aggregate * (1 + float(sum(echoes)) / 100)

class Listening(SelfTrained):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Linear(8, 10))

    def forward(self, inputs):
        return self.net(inputs)

    def heed(self, feedback):
        self.bias = feedback.get("bias", {}).get((0, "last"), torch.zeros(10).half())
        assert self.bias.dtype == torch.half

    def objective(self, inputs, labels, loss):
        value = loss(self(inputs) + getattr(self, "bias", 0), labels).mean()
        return value, value

    def report(self):
        return {"echo": (1, self.bias)}

class Listener(Model):
    """A model that hears the defense."""
    kind: str = "listener"

    def build(self, task):
        return Listening()

class Drift(Attack):
    """Shifts the labels further with each of the client's jobs."""
    kind: str = "drift"

    def poison(self, inputs, labels, view):
        view.state.setdefault("rounds", {})[view.round] = (len(labels), labels[:1].clone())
        return inputs, (labels + max(view.state["rounds"]) - min(view.state["rounds"])) % 10
'''


def stateful_plugin():
    Path("stateful.py").write_text(STATEFUL)
    return "stateful.py"
