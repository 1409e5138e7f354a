"""What plugins keep and send comes back as it went in."""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import attackers, simulate, tiny

import fedray
from fedray.core.state import copy_state
from fedray.extend import Attack, Stage
from fedray.runs.checkpoint import load_checkpoint, pack, save_checkpoint, unpack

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


@pytest.fixture(autouse=True)
def _plugin(_in_scratch_folder):
    Path("stateful.py").write_text(STATEFUL)


def same(one, other):
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        forms = [(t.dtype, t.shape, t.stride(), t.requires_grad) for t in (one, other)]
        return forms[0] == forms[1] and torch.equal(one, other)
    if isinstance(one, np.ndarray):
        forms = [(a.dtype, a.shape, np.isfortran(a), a.tobytes()) for a in (one, other)]
        return forms[0] == forms[1]
    if isinstance(one, dict):
        factories = [getattr(d, "default_factory", None) for d in (one, other)]
        return factories[0] is factories[1] and same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return repr(one) == repr(other)


AWKWARD = {
    "keys": {1: "a", "1": "b", (2, "x"): None, 2.5: True, None: 2**80, np.int64(7): b"\0\xff"},
    "lookalikes": [{"$array": "0"}, ["tuple", [1]], ("bytes", "00"), [], ()],
    "floats": [float("nan"), -float("inf"), -0.0, np.float32(0.1), np.float64(0.1), np.bool_(1)],
    "sets": [{1, 2}, frozenset({(1, 2)}), deque([1, (2,)], maxlen=2), torch.Size([2, 3])],
    "dicts": [Counter(a=2), OrderedDict(b=1, a=2), defaultdict(list, {3: [4]})],
    "tensors": [
        *(torch.ones(2, dtype=kind) for kind in (torch.bfloat16, torch.bool, torch.complex64)),
        *(torch.tensor(3), torch.zeros(0, 4), torch.arange(6.0).view(2, 3).T),
        *(torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2))),
    ],
    "arrays": [
        *(np.array(1.5), np.zeros((0, 2), np.int16), np.arange(6).reshape(2, 3).T),
        *(np.array(["a", "bc"]), np.arange(3, dtype=">u4"), np.arange(9.0)[::2]),
    ],
}


def test_a_checkpoint_gives_back_keys_types_and_layouts():
    save_checkpoint(Path("state"), pack(copy_state(AWKWARD, "a test")), {})
    restored = unpack(load_checkpoint(Path("state"))[0])
    assert [name for name in AWKWARD if not same(AWKWARD[name], restored[name])] == []


UNSTORABLE = {
    "a Linear": torch.nn.Linear(1, 1),
    "a Pair": namedtuple("Pair", "a b")(1, 2),
    "a factory of its own": defaultdict(lambda: 1),
    "an array of type object": np.array([{}]),
    "not detached": torch.ones(1, requires_grad=True) * 2,
}


class Hoard(Stage):
    kind: str = "test_hoard"
    what: str
    tells: bool = False

    def adjust(self, aggregate, updates, context):
        if context.server.round == 3:
            found = {"deep": [UNSTORABLE[self.what]]}
            context.tell(0, found) if self.tells else context.state.update(found)
        return aggregate


class HoardingAttack(Attack):
    kind: str = "test_hoard"
    what: str

    def poison(self, inputs, labels, view):
        view.state["it"] = UNSTORABLE[self.what]
        return inputs, labels


@pytest.mark.parametrize("what", UNSTORABLE)
def test_what_a_checkpoint_cannot_hold_is_refused_without_one(what):
    kind = {"kind": "test_hoard", "what": what}
    for owner, changes in (
        ("state of test_hoard", {"defense": [kind]}),
        ("feedback of test_hoard", {"defense": [kind | {"tells": True}]}),
        ("view.state", {"attackers": attackers(kind)}),
    ):
        with pytest.raises(fedray.RunError, match=f"{owner}.* holds .*{what}"):
            simulate(tiny(**changes))


def test_a_forked_cell_remembers_its_clients_by_number():
    flip = attackers({"kind": "sign_flip", "scale": 20}, {"count": 2}, rounds="6-")
    scenario = {"plugins": ["stateful.py"], "data": "digits", "rounds": 12, "defense": ["history"]}
    scenario |= {"clients": {"count": 10}, "train": {"lr": 0.2}}
    forked = fedray.sweep(scenario | {"sweep": {"attackers": {"none": [], "flip": flip}}}).runs[1]
    assert forked.summary["shared_rounds"] == 5
    assert forked.final == simulate(scenario | {"attackers": flip}).final
    assert forked.final["accuracy"] > 0.85


@st.composite
def studies(draw):
    protocol = draw(
        st.sampled_from([{"kind": "sync", "per_round": 6}, {"kind": "fedbuff", "buffer": 5}])
    )
    stages = draw(st.lists(st.sampled_from(["history", "tally"]), unique=True))
    stages += draw(st.sampled_from([["multi_krum"], ["median"], ["foolsgold"], []]))
    early = attackers("drift", {"ids": [0, 1]}, {"train": {"optimizer": "adam"}}, every=2)
    late = attackers("sign_flip", {"ids": [2]}, rounds=f"{draw(st.integers(2, 6))}-")
    return tiny(
        plugins=["stateful.py"],
        seed=draw(st.integers(0, 1000)),
        rounds=8,
        model="listener",
        clients={"count": 10, "drop_rate": draw(st.sampled_from([0, 0.3]))},
        train={"keep_optimizer": draw(st.booleans()), "momentum": 0.5, "max_steps": 2},
        protocol=protocol,
        defense=[*stages, "hint"],
        sweep={"attackers": {"early": [*early, late[0] | {"schedule": []}], "both": early + late}},
    )


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(studies(), st.integers(1, 5))
def test_stateful_plugins_give_the_same_bits_straight_resumed_and_forked(study, restart_every):
    scenario = study | {"sweep": None, "attackers": study["sweep"]["attackers"]["both"]}
    straight = simulate(scenario)
    resumed = simulate(scenario, actors=2, restart_every=restart_every)
    assert (resumed.bits, resumed.final) == (straight.bits, straight.final)
    forked = fedray.sweep(study).runs[1]
    assert forked.summary["shared_rounds"] > 0 and forked.final == straight.final
    assert forked.updates.norm.tolist() == straight.updates.norm.tolist()


def test_a_kept_step_count_does_not_cross_to_another_optimizer():
    attacker_group = attackers(
        "label_flip", {"ids": [0]}, {"train": {"optimizer": "adam"}}, rounds=9
    )
    train = {"keep_optimizer": True, "max_steps": 1}
    outcome = simulate(
        tiny(rounds=9, protocol={"per_round": 12}, train=train, attackers=attacker_group)
    )
    [place] = np.flatnonzero(outcome.updates.query("round == 9").client == 0)
    # Adam's first step moves each coordinate by the learning rate.
    assert np.abs(outcome.uploads(9)[place]).max() == pytest.approx(0.001, rel=1e-3)
