"""A user's own module, Dataset, loss and metrics."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from support import attackers, in_process, set_up, simulate, tiny

import fedray
from fedray.runs.key import run_key

OWN = """
import random
import numpy as np, torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

X, Y = load_digits(return_X_y=True)
X, Y, READ = X[:400].astype("f") / 16, Y[:400], []
PRIVATE = np.random.default_rng(0)
TRANSFORMS = {
    "none": lambda x: torch.tensor(x),
    "normalized": lambda x: (torch.tensor(x) - 0.3) / 0.4,
    "pil": lambda x: Image.fromarray((x[0] * 255).astype("B")),
    "torch": lambda x: torch.tensor(x) + 0.1 * torch.randn(()),
    "numpy": lambda x: x * np.random.uniform(0.9, 1),
    "python": lambda x: x * random.uniform(0.9, 1),
    "private": lambda x: x * PRIVATE.random(),
    "ragged": lambda x: x[:, : random.randint(7, 8)],
}

class Digits(Dataset):
    def __init__(self, rows, transform):
        self.rows, self.transform = rows, transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        x = TRANSFORMS[self.transform](X[self.rows[index]].reshape(1, 8, 8))
        READ.append((self.rows[index], float(np.asarray(x).sum())))
        return x, Y[self.rows[index]]

def images(transform="none"):
    fixed = transform if transform in ("normalized", "pil") else "none"
    return Digits(range(300), transform), Digits(range(300, 400), fixed)

def forms(form):
    train, test = (X[:300], Y[:300]), (X[300:], Y[300:])
    tensors = [TensorDataset(*map(torch.tensor, part)) for part in (train, test)]
    return {
        "arrays": (train, test), "datasets": tensors, "dict": {"train": train, "test": tensors[1]},
        "one": (X, Y), "odd": (X, Y % 2),
        "loader": DataLoader(tensors[0]), "nothing": None, "twice": (train, train),
    }[form]

class Net(nn.Sequential):
    def __init__(self, outputs=10, squeeze=False, sigmoid=False):
        last = [nn.Flatten(0)] * squeeze + [nn.Sigmoid()] * sigmoid
        super().__init__(nn.Flatten(), nn.Linear(64, outputs), *last)

def sized(task):
    return Net(len(task.classes))

def binary(outputs, labels):
    return nn.functional.binary_cross_entropy_with_logits(outputs, labels.float())

def doubled(outputs, labels, by):
    return by * nn.functional.cross_entropy(outputs, labels, reduction="none")

def f1(outputs, labels, average):
    return f1_score(labels, outputs.argmax(1), average=average)

def weights(path):
    return Net()
"""


def own(target="images", model=None, **arguments):
    Path("own.py").write_text(OWN)
    data = {"kind": "python", "target": f"own.py:{target}", "args": arguments}
    return tiny(data=data, model={"kind": "python", "target": "own.py:Net", "args": model or {}})


def module_of(setup):
    return setup.scenario.data.resolve().__globals__


def test_every_form_of_the_same_rows_gives_the_same_run():
    runs = [simulate(own("forms", form=form)) for form in ("arrays", "datasets", "dict")]
    assert len({one.bits for one in runs}) == 1
    assert runs[0].rounds.loss.iloc[-1] < runs[0].rounds.loss.iloc[0]
    assert len(set_up(own("forms", form="one")).task.splits["test"]) == 80


@pytest.mark.parametrize("transform", ["none", "normalized", "pil"])
def test_the_model_gets_what_the_dataset_gives_and_triggers_get_pixels(transform):
    setup = set_up(own(transform=transform), "backdoor=patch")
    model, seen = setup.scenario.exchange.initial_model(setup), []
    model[0].register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    inputs, _ = setup.task.batch(setup.task.splits["train"], np.arange(300))
    model(inputs)
    pixels = torch.tensor(module_of(setup)["X"][:300]).view(-1, 1, 8, 8)
    expected = (pixels - 0.3) / 0.4 if transform == "normalized" else pixels
    torch.testing.assert_close(
        seen[0], expected, atol=1 / 255 if transform == "pil" else 1e-6, rtol=0
    )
    assert (inputs.min(), inputs.max()) == (0, 1) and setup.task.one_by_one_because is None


@pytest.mark.parametrize("transform", ["torch", "numpy", "python"])
def test_random_transforms_are_drawn_anew_for_each_job_and_repeat(transform):
    scenario = own(transform=transform) | {"clients": {"count": 6}}
    read = module_of(set_up(scenario))["READ"]
    state = np.random.get_state()[1].copy()
    straight = simulate(scenario)
    draws = [total for row, total in read[-4 * 300 :] if row == 7]
    assert len(draws) == len(set(draws)) == 4
    assert straight.bits == simulate(scenario, actors=2, restart_every=2).bits
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize(
    ("scenario", "says"),
    [
        ({"transform": "private"}, "other values each time"),
        ({"transform": "ragged"}, "Resize or pad them alike"),
        ({"transform": "unknown"}, r"can't read row 0: .*own\.py:\d+: KeyError"),
        ({"target": "forms", "form": "loader"}, "Return its `dataset`"),
        ({"target": "forms", "form": "nothing"}, "returned None"),
        ({"target": "forms", "form": "twice"}, "the training set's inputs"),
        ({"target": "forms"}, "data.target: TypeError: .*'form'"),
        ({"target": "absent"}, "own.py has no absent"),
        ({"target": "X"}, "neither a function nor a class"),
        ({"model": {"outputs": 3}}, "one output for each class"),
        ({"target": "forms", "form": "odd", "model": {"outputs": 1, "sigmoid": True}}, "sigmoid"),
    ],
)
def test_mistakes_are_named(scenario, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(own(**scenario))


@pytest.mark.parametrize("squeeze", [False, True])
def test_one_logit_trains_by_the_binary_cross_entropy(squeeze):
    scenario = own("forms", {"outputs": 1, "squeeze": squeeze}, form="odd")
    outcome = simulate(scenario, "rounds=30", "train.lr=0.5")
    assert outcome.final["accuracy"] > 0.85 and len(outcome.versions[0]) == 65
    if squeeze:
        by_hand = simulate(scenario, "rounds=30", "train={lr: 0.5, loss: 'own.py:binary'}")
        np.testing.assert_allclose(by_hand.versions, outcome.versions, atol=1e-4)


def test_a_missing_file_is_named_with_its_key():
    with pytest.raises(fedray.InputError, match=r"model.target: there is no file .*nets\.py"):
        set_up(tiny(model={"kind": "python", "target": "nets.py:Net"}))


def test_own_losses():
    scenario = own() | {"train": {"path": "one_by_one"}}
    plain = simulate(scenario, "train.lr=0.25")
    doubled = "train={lr: 0.125, loss: {target: 'own.py:doubled', args: {by: 2}}}"
    for changes in ([doubled], ["train.lr=0.25", "train.loss=torch.nn:CrossEntropyLoss"]):
        np.testing.assert_allclose(simulate(scenario, *changes).versions, plain.versions, atol=1e-6)
    with pytest.raises(fedray.InputError, match=r"train.loss: fails on a trial: .*own\.py:\d+"):
        set_up(scenario, "train.loss=own.py:binary")


def test_own_metrics_are_those_of_the_stored_model():
    metrics = {"macro_f1": {"target": "own.py:f1", "args": {"average": "macro"}}}
    scenario = own("forms", form="arrays") | {"evaluate": {"metrics": metrics}}
    run, test = in_process.run(scenario, "run"), set_up(scenario).task.splits["test"]
    weights = fedray.runs.reader.stored_model(run.path)
    found = (test.inputs @ weights["1.weight"].T + weights["1.bias"]).argmax(axis=1)
    assert run.final["macro_f1"] == pytest.approx(f1_score(test.labels, found, average="macro"))
    assert "macro f1 by round" in fedray.report("run").read_text()
    with pytest.raises(fedray.InputError, match="fedray uses this name"):
        set_up(scenario | {"evaluate": {"metrics": {"accuracy": metrics["macro_f1"]}}})


def test_a_module_of_a_library_or_one_that_asks_for_the_task():
    own()
    linear = {"target": "torch.nn:Linear", "args": {"in_features": 64, "out_features": 10}}
    models = (linear, {"target": "own:sized"}, {"target": "own.py:Net"})
    found = [simulate(tiny(model={"kind": "python"} | model)).versions[-1] for model in models]
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-6)


def test_a_project_with_own_code_can_move_and_its_key_follows_the_files():
    Path("a").mkdir()
    Path("a/own.py").write_text(OWN)
    Path("a/w.pt").write_text("1")
    model = "{kind: python, target: 'own.py:weights', args: {path: ./w.pt}}"
    Path("a/s.yaml").write_text(f"rounds: 2\ndata: digits\nmodel: {model}")
    run, key = in_process.run("a/s.yaml", "a/run"), run_key(set_up("a/s.yaml"))
    assert (run.path / "plugins/0-own.py").read_text() == OWN
    shutil.move("a", "b")
    assert run_key(set_up("b/run/scenario.yaml")) == key
    Path("b/w.pt").write_text("2")
    Path("b/own.py").write_text(OWN + "\n")
    changed = run_key(set_up("b/run/scenario.yaml"))
    assert changed.scenario != key.scenario and changed.plugins != key.plugins


def test_a_backdoor_works_on_a_normalised_dataset():
    attack = attackers("backdoor", {"count": 6})
    scenario = own(transform="normalized") | {"attackers": attack, "rounds": 30}
    assert simulate(scenario, "backdoor={kind: patch, size: 2}").final["backdoor_accuracy"] > 0.8
