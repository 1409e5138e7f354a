"""Reading, checking and writing scenarios."""

import json
from pathlib import Path

import jsonschema
import pytest
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from support import set_up, tiny

import fedray
from fedray.config import catalog
from fedray.config.reading import bundled
from fedray.config.writing import plain, to_yaml


def written(text, name="s.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_only_data_is_required():
    scenario = set_up(written("data: digits")).scenario
    assert (scenario.name, scenario.clients.count, scenario.protocol.per_round) == ("s", 20, 10)


def test_values_have_the_types_that_people_mean():
    path = written("data: digits\nname: no\ntrain: {lr: 1e-3, keep_optimizer: true}")
    scenario = set_up(path, "train.keep_optimizer=False").scenario
    assert (scenario.name, scenario.train.lr, scenario.train.keep_optimizer) == ("no", 0.001, False)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (
            "train:\n  lr: 1\n  epocs: 2",
            r"s.yaml:4: train.epocs: unknown key. Did you mean 'epochs'",
        ),
        ("rounds: 1\nrounds: 2", r's.yaml:3: duplicate key "rounds"'),
        ("rounds: true", "s.yaml:2: rounds: cannot be true or false"),
        ("rounds: 0", "s.yaml:2: rounds: should be greater than or equal to 1, not 0"),
        ("train: {lr: .nan}", "train.lr: should be a finite number"),
        ("train: 3", "s.yaml:2: train: should be a block"),
        ("protocol: {kind: fedbuf}", "s.yaml:2: protocol.kind: .* Did you mean 'fedbuff'"),
        ("defense: {kind: clip}", "s.yaml:2: defense: should be a list"),
        ("defense:\n- clip\n- {kind: krum, f: 9}", r"s.yaml:4: defense.1: krum needs n >= 2f\+3"),
        ("defense:\n- {bound: 1}", "s.yaml:3: defense.0: needs a `kind`"),
        ("protocol: fedasync\ndefense: [median]", "one at a time"),
        ("attackers:\n- clients: {ids: [20]}", "s.yaml:3: .* there is no client 20"),
        ("attackers:\n- clients: {fraction: 0.01}", "rounds to nobody"),
        (
            "attackers:\n- clients: {count: 15}\n- clients: {count: 6}",
            "s.yaml:4: .* only 5 are left",
        ),
        (
            "attackers:\n- clients: {count: 1}\n  schedule:\n  - attack:\n"
            "      kind: sign_flip\n      scal: 2",
            "s.yaml:7: .* Did you mean 'scale'",
        ),
        ("defense: [{kind: clip, rounds: 9-3}]", "ends before it starts"),
        ("clients: {count: 5000}", "s.yaml:2: clients.count: 1438 training rows are too few"),
        ("evaluate: {split: validation}", "no validation rows"),
        ("train: {lr: 1\nrounds: 2", "s.yaml:3: this is not valid YAML"),
        ("extends: s.yaml", "s.yaml:2: extends: leads in a circle"),
        ("name: !!python/object/apply:os.getcwd []", "name: should be a valid string"),
        ("name: " + "[" * 5000, "nested more than 20"),
        ("#" * 300_000, "larger than 256 KiB"),
        (
            "a0: &a0 [x, x, x, x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)),
            "more than 50,000 values",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(text, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(written(f"data: digits\n{text}\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    Path("s.yaml").write_text("name: café\ndata: digits\n", encoding=encoding, newline="\r\n")
    assert set_up("s.yaml").scenario.name == "café"


def test_extends_merges_blocks_and_keeps_each_files_own_paths(monkeypatch):
    written("5\n7\n", "base/times.txt")
    written(
        "data: digits\ntrain: {lr: 0.3, epochs: 2}\nprotocol: {kind: sync, per_round: 3}\n"
        "clients: {latency: {kind: trace, path: '${STEM}.txt'}}",
        "base/base.yaml",
    )
    monkeypatch.setenv("STEM", "times")
    setup = set_up(
        written("extends: base/base.yaml\ntrain: {epochs: 4}\nprotocol: {kind: fedbuff}")
    )
    assert (setup.scenario.train.lr, setup.scenario.train.epochs) == (0.3, 4)
    assert setup.population.latency[:3].tolist() == [5, 7, 5]
    monkeypatch.delenv("STEM")
    with pytest.raises(fedray.InputError, match=r"base.yaml:4: .* STEM is not set"):
        set_up("s.yaml")


def test_set_reaches_list_items_by_kind_name_and_position():
    changes = "defense.clip.bound=3", "attackers.sleepers.schedule.0.attack.scale=2"
    scenario = set_up("quickstart", *changes).scenario
    assert scenario.defense[1].bound == 3
    assert scenario.attackers[0].schedule[0].attack[0].scale == 2
    with pytest.raises(fedray.InputError, match=r"--set defense.clp.bound=1: .* 'clip'"):
        set_up("quickstart", "defense.clp.bound=1")


def test_a_dict_is_not_changed_and_may_not_contain_itself():
    scenario = tiny()
    set_up(scenario, "model.hidden=[3]")
    assert scenario == tiny()
    scenario["train"] = scenario
    with pytest.raises(fedray.InputError, match="nested"):
        set_up(scenario)


def test_a_filled_scenario_reads_back_as_itself():
    filled = set_up("quickstart", "attackers.0.train={epochs: 9}", "name='1e3: [x'").scenario
    assert filled.attackers[0].train.lr == 0.2
    assert plain(set_up(written(to_yaml(filled))).scenario) == plain(filled)


def test_the_schema_accepts_what_fedray_accepts():
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(catalog.json_schema())))
    for path in bundled().values():
        validator.validate(YAML(typ="safe").load(path))
    validator.validate(plain(set_up("quickstart").scenario))
    assert not validator.is_valid(tiny(defense=[{"kind": "clip", "f": 1}]))
    assert not validator.is_valid(tiny(round=3))


def test_a_filled_scenario_is_frozen():
    def blocks(value):
        if isinstance(value, BaseModel):
            yield value
            value = list(dict(value).values())
        for inner in value if isinstance(value, list) else ():
            yield from blocks(inner)

    scenario = set_up("quickstart", "attackers.0.train={epochs: 9}", "backdoor=patch").scenario
    found = list(blocks(scenario))
    assert scenario.attackers[0].schedule[0].attack[0] in found and scenario.resources in found
    for block in found:
        name, value = next(iter(block))
        with pytest.raises(ValidationError, match="frozen"):
            setattr(block, name, value)
