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


WORKBENCH = {
    "scores/__init__.py": "",
    "scores/harm.py": """
from .smoothing import smoothed

def harm(context, row, client, version):
    start = context.model_at(version)
    rise = context.trusted_loss(start + row) - context.trusted_loss(start)
    return smoothed(context.state, client, rise)
""",
    "scores/smoothing.py": """
def smoothed(history, client, value):
    history[client] = (history.get(client, value) + value) / 2
    return history[client]
""",
    "own.py": """
import random
import numpy as np, torch
from sklearn.datasets import load_digits

class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.x, self.y = load_digits(return_X_y=True)

    def __len__(self):
        return 500

    def __getitem__(self, row):
        noise = torch.randn(64) + random.random() + np.random.rand()
        return (torch.tensor(self.x[row]).float() / 16 + noise / 100).view(1, 8, 8), self.y[row] % 2

def net():
    layers = torch.nn.Conv2d(1, 3, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(2), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(27, 1))

def hinge(outputs, labels):
    return (1 - outputs[:, 0] * (2 * labels - 1)).relu()

def margin(outputs, labels):
    return outputs.diff().abs().mean()
""",
    "methods.py": """
import numpy as np, torch
import scores.harm
from fedray.extend import *

class Harm(Stage):
    kind: str = "harm"
    needs_trusted = True
    keeps_versions = 3

    def keep(self, updates, context):
        rows = zip(updates.rows, updates.clients.tolist(), updates.versions)
        found = torch.tensor([scores.harm.harm(context, *row) for row in rows])
        earlier = context.module(context.model_at(max(0, context.server.round - 3)))
        context.log(score=found, earlier=earlier(next(context.trusted_batches())[0]).mean())
        return found < 0.02 * context.rng.random()

class Adaptive(Attack):
    kind: str = "adaptive"
    needs_defense = True

    def rewrite(self, update, view):
        view.state["scale"] = view.state.get("scale", 1) * (2 if view.accepted else 0.7)
        forged = -view.state["scale"] * (update + view.model * view.staleness / 100)
        return forged if view.defend(forged[None]).accepted.all() else forged / 2

class Corner(Trigger):
    def stamp(self, inputs, part=(0, 1)):
        return torch.cat([torch.ones_like(inputs[..., :1]), inputs[..., 1:]], dim=-1)

class Edge(Backdoor):
    kind: str = "edge"

    def trigger_for(self, task):
        return Corner(self.target_in(task))

class Dealt(Partition):
    kind: str = "dealt"

    def owners(self, task, clients, rng):
        return rng.permutation(len(task.splits["train"])) % clients

class Steps(Latency):
    kind: str = "steps"

    def usual(self, clients, rng):
        return 1 + np.arange(clients) % 3

class Growing(FederatedProtocol):
    kind: str = "growing"
    at_once = property(lambda self: 6)
    updates_a_round = property(lambda self: 3)

    def collect(self, traffic, state, one_slot_each):
        state["size"] = state.get("size", 0) % 4 + 2
        while len(traffic.arrived) < state["size"]:
            traffic.top_up(self.at_once)
            traffic.next_arrival()

class Nudge(Steering):
    def __init__(self, view):
        self.view = view
        view.state["jobs"] = view.state.get("jobs", 0) + 1

    def gradients(self, gradients):
        self.view.sent = list(gradients)
        return [g + r / self.view.state["jobs"] for g, r in zip(gradients, self.view.received)]

class Nudged(ClientAlgorithm):
    kind: str = "nudged"

    def start(self, parameters, view):
        return Nudge(view)

    def broadcast(self, gradients, previous, view):
        view.state["rounds"] = view.state.get("rounds", 0) + 1
        return previous / 2 + gradients.mean(dim=0) / view.state["rounds"]
""",
}


def write_files(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


def workbench():
    """A scenario in which every kind of hook is the user's own."""
    write_files(WORKBENCH)
    schedule = [{"rounds": "5-", "attack": ["backdoor", "adaptive"]}]
    return {
        "rounds": 12,
        "plugins": ["methods.py"],
        "data": {"kind": "python", "target": "own.py:Noisy", "trusted_fraction": 0.1},
        "model": {"kind": "python", "target": "own.py:net"},
        "clients": {"count": 8, "partition": "dealt", "latency": "steps"},
        "train": {"algorithm": "nudged", "loss": "own.py:hinge"},
        "protocol": "growing",
        "backdoor": "edge",
        "attackers": [{"clients": {"count": 3}, "knows_defense": True, "schedule": schedule}],
        "defense": ["harm"],
        "evaluate": {"metrics": {"margin": "own.py:margin"}},
        "record": {"updates": "3-9"},
    }
