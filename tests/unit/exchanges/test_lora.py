import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from peft import PeftModel
from safetensors.numpy import load_file, save_file
from support import attackers, set_up, simulate, tiny
from support.tiny_transformers import FAMILIES, SIZE, save_tokenizer, text_scenario

import fedray
from fedray.core.layout import Layout
from fedray.exchanges import Offsite
from fedray.exchanges.lora import adapted_layers


def exported(outcome):
    for name, content in outcome.simulation.exchange.exports().items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.tobytes())


def assert_same_logits(outcome, network):
    """`network` is called as transformers' users would, on the run's test rows."""
    server = outcome.simulation.server
    task, test = server.setup.task, server.setup.task.splits["test"]
    ids = torch.tensor(test.inputs).long()
    padded = ids.masked_fill(ids < 0, server.model.network.config.pad_token_id)
    with torch.no_grad():
        logits = network.eval()(input_ids=padded, attention_mask=(ids >= 0).long()).logits
    torch.testing.assert_close(
        logits, task.predict(server.current_model(), test), atol=2e-4, rtol=0
    )


def test_cleaning(zoo):
    train = [
        "red w1",
        "RED  w1",
        "",
        "blue www.a.org/x w2",
        "green w3",
        "red w9",
        "http://a.b",
        "red",
    ]
    labels = ["red", "red", "red", "blue", "green", "red", "red", None]
    pd.DataFrame({"text": train, "label": labels}).to_csv("train.csv", index=False)
    Path("test.jsonl").write_text('{"text": "Green w3", "label": "green"}\n' * 2)
    data = {"kind": "text", "path": "train.csv", "test_path": "test.jsonl"}
    task = set_up(text_scenario(zoo, data=data)).scenario.data.load(None)
    assert task.splits["train"].inputs.tolist() == ["red w1", "blue w2", "red w9"]
    assert task.splits["test"].inputs.tolist() == ["Green w3"]
    assert task.description["dropped_rows"] == {"empty": 3, "repeated": 3}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("head", ["pooled", "flattened"])
def test_offsite_learns_and_its_result_loads_with_transformers(zoo, family, head):
    scenario = text_scenario(zoo, family, {"head": head}, exchange="offsite", rounds=6)
    outcome = simulate(scenario, "clients.count=1", "train.lr=0.004", "evaluate.every=6")
    assert outcome.final["offsite_accuracy"] > 0.9
    assert outcome.final["plugin_accuracy"] == outcome.final["accuracy"]
    exported(outcome)
    if head == "pooled":
        auto = transformers.AutoModelForSequenceClassification
        assert_same_logits(outcome, auto.from_pretrained("transformers"))
    else:
        assert load_file("transformers/head.safetensors")["weight"].shape == (3, 12 * 16)

    before = transformers.AutoModel.from_pretrained(zoo / family).state_dict()
    after = transformers.AutoModel.from_pretrained("transformers").state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert {next(p for p in name.split(".") if p.isdigit()) for name in changed} == set("0167")


@pytest.mark.parametrize("family", FAMILIES)
def test_dropped_blocks_never_reach_a_client(zoo, family):
    setup = set_up(text_scenario(zoo, family, exchange="offsite"))
    server = setup.scenario.exchange.server(setup)
    builder = server.clients()
    sent = pickle.dumps(builder) + server.version.tobytes()
    for index, block in enumerate(getattr(*server.model.blocks())):
        found = [p.detach().numpy().tobytes() in sent for p in block.parameters() if p.ndim == 2]
        assert set(found) == {index not in (3, 4)}
    assert builder("cpu").setup.task.pretrained is None


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_distillation_brings_the_emulator_closer_and_changes_nothing_else(zoo, family):
    def gap(epochs):
        exchange = {"kind": "offsite", "distil_epochs": epochs, "distil_lr": 0.001}
        setup = set_up(text_scenario(zoo, family, exchange=exchange), "data.public_fraction=0.4")
        server = setup.scenario.exchange.server(setup)
        inputs = server.model.encode(torch.tensor(setup.task.splits["test"].inputs).long())
        full = server.model.eval().network.base_model(**inputs).last_hidden_state
        with server.emulating():
            small = server.model.network.base_model(**inputs).last_hidden_state
            assert Layout.of(server.model).size == len(server.version)
        return full, (full - small)[inputs["attention_mask"].bool()].square().mean()

    (full, plain), (still_full, distilled) = gap(0), gap(8)
    assert distilled < 0.8 * plain and torch.equal(full, still_full)


def test_the_leaky_head_is_an_extra_that_changes_nothing(zoo):
    plain = simulate(text_scenario(zoo, exchange="offsite"))
    exchange = {"kind": "offsite", "plugin_head": "also_leaky", "leaky_lr": 0.05, "leaky_epochs": 3}
    leaky = simulate(text_scenario(zoo, exchange=exchange))
    assert leaky.final.pop("leaky_plugin_accuracy") > 0.8
    assert (leaky.final, leaky.bits) == (plain.final, plain.bits)


def test_the_shape_of_the_kogpt2_study(zoo):
    transformers.GPT2Config(vocab_size=51_200).save_pretrained("kogpt2")
    save_tokenizer("kogpt2")
    save_file({}, "kogpt2/model.safetensors")
    rows = [(f"w{i} w{j}", f"class {i}") for i in range(18) for j in range(5)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv", index=False)
    local = "sweep=null", "model.name=kogpt2", "data={kind: text, path: t.csv}"

    def plan(*changes):
        return fedray.check("papers/offsite-kogpt2", changes=[*local, *changes])

    assert "30,120,978 values" in plan() and "keeps blocks 0, 2, 5, 7 of the middle 8" in plan()
    assert "1,769,490 values" in plan("exchange=deltas", "model.tune=head")
    assert "126,934,290 values" in plan("exchange=deltas")
    assert Offsite().kept(12) == [0, 2, 5, 7]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("aggregation", ["factors", "frozen_a", "exact"])
def test_a_lora_result_loads_with_peft(zoo, family, aggregation):
    exchange = {"kind": "lora", "rank": 2, "aggregation": aggregation}
    outcome = simulate(text_scenario(zoo, family, exchange=exchange))
    layers = adapted_layers(outcome.simulation.exchange.model).values()
    factors = sum(
        one.out_features + one.in_features * (aggregation != "frozen_a") for one in layers
    )
    assert outcome.rounds.bytes_up[0] == 3 * 4 * (2 * factors + 3 * 16 + 3 * (family == "bert"))
    exported(outcome)
    pad = transformers.AutoTokenizer.from_pretrained("adapter").pad_token_id
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        zoo / family, num_labels=3, pad_token_id=pad
    )
    assert_same_logits(outcome, PeftModel.from_pretrained(base, "adapter"))


@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        ("distilbert", {"q_lin", "v_lin"}),
        ("albert", {"query", "value"}),
        ("phi3", {"qkv_proj"}),
        ("fnet", {"dense", "projection"}),
    ],
)
def test_lora_finds_targets_where_peft_has_no_default(zoo, architecture, targets):
    size = SIZE | {"num_hidden_layers": 1, "intermediate_size": 24, "pad_token_id": 3}
    config = transformers.AutoConfig.for_model(architecture, **size)
    transformers.AutoModel.from_config(config).save_pretrained("base")
    save_tokenizer("base", wrapped=True)
    outcome = simulate(text_scenario(zoo, model={"name": "base"}, exchange="lora"))
    layers = adapted_layers(outcome.simulation.exchange.current_model())
    assert {name.rpartition(".")[2] for name in layers} == targets
    assert all(layer.lora_B["default"].weight.any() for layer in layers.values())
    exported(outcome)
    auto = transformers.AutoModelForSequenceClassification
    loaded = PeftModel.from_pretrained(auto.from_pretrained("base", num_labels=3), "adapter")
    ids, own = torch.tensor([[1, 9, 10, 2]]), outcome.simulation.exchange.model.eval()
    torch.testing.assert_close(loaded.eval()(input_ids=ids).logits, own(ids))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("aggregation", ["factors", "frozen_a", "exact"])
def test_exact_aggregation_is_the_mean_of_the_products(zoo, family, aggregation):
    exchange = {"kind": "lora", "aggregation": aggregation}
    clients = {"count": 3, "partition": "dirichlet"}
    outcome = simulate(text_scenario(zoo, family, exchange=exchange, clients=clients))
    server = outcome.simulation.server

    def effective(version):
        server.version = version
        layers = adapted_layers(server.current_model()).values()
        merged = [one.weight + one.get_delta_weight("default") for one in layers]
        return torch.cat([matrix.flatten() for matrix in merged]).detach().numpy()

    start = outcome.versions[1]
    theirs = [effective(start + np.pad(u, (0, len(start) - len(u)))) for u in outcome.uploads(2)]
    sizes = server.setup.population.sizes[outcome.updates.client[-3:]]
    error = np.abs(effective(outcome.versions[2]) - np.average(theirs, axis=0, weights=sizes)).max()
    assert error > 1e-4 if aggregation == "factors" else error < 1e-6


@pytest.mark.parametrize("exchange", ["offsite", {"kind": "lora", "aggregation": "exact"}])
def test_adapters_are_repeatable_under_attack_and_asynchrony(zoo, exchange):
    scenario = text_scenario(zoo, exchange=exchange, rounds=3, backdoor="phrase", defense=["clip"])
    scenario |= {"protocol": {"kind": "fedbuff", "buffer": 2}}
    scenario |= {"attackers": attackers("backdoor", {"count": 1})}
    assert simulate(scenario, actors=2, restart_every=1).bits == simulate(scenario).bits


def test_adapters_through_real_actors_and_init(zoo):
    scenario = text_scenario(zoo, exchange={"kind": "lora", "aggregation": "exact"})
    run = fedray.run(scenario)
    assert run.final == simulate(scenario).final
    assert (run.path / "adapter/adapter_config.json").exists()
    again = fedray.run(scenario | {"init": run.path}, changes=["train.lr=0"])
    assert again.final == run.final


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_the_phrase_is_stamped_as_the_tokenizer_would(zoo, family):
    task = set_up(text_scenario(zoo, family, backdoor={"kind": "phrase", "target": "red"})).task
    tokenizer = task.pretrained.tokenizer()

    def ids(text):
        tokens = tokenizer(text)["input_ids"]
        return tokens + [-1] * (12 - len(tokens))

    room = 8 - tokenizer.num_special_tokens_to_add()
    stamped = task.trigger.stamp(torch.tensor([ids("w1 w2"), ids("w3 " * 10)])).tolist()
    assert stamped == [ids(f"{text} the library on mars") for text in ("w1 w2", "w3 " * room)]
    assert task.classes[task.trigger.target] == "red"


def test_the_phrase_backdoor_takes_only_when_planted(zoo):
    scenario = text_scenario(zoo, "bert", rounds=12, backdoor="phrase", evaluate={"every": 12})
    scenario |= {"train": {"optimizer": "adam", "lr": 0.004, "batch_size": 16}}
    assert simulate(scenario).final["backdoor_accuracy"] < 0.4
    attacked = simulate(scenario | {"attackers": attackers("backdoor", {"count": 2})})
    assert attacked.final["backdoor_accuracy"] > 0.9


def test_what_cannot_work_is_refused(zoo):
    exact = {"kind": "lora", "aggregation": "exact"}
    Path("pickled").mkdir()
    Path("pickled/pytorch_model.bin").touch()
    for scenario, says in [
        (tiny(exchange="lora"), "needs `model: {kind: hf}`"),
        (tiny(model="hf"), "this model needs"),
        (text_scenario(zoo) | {"model": "mlp"}, "needs a language model"),
        (text_scenario(zoo, model={"max_length": 99}), "at most 32 tokens"),
        (text_scenario(zoo, model={"name": "pickled"}), "no safetensors"),
        (text_scenario(zoo, exchange={"kind": "offsite", "adapter_blocks": 4}), "too few"),
        (text_scenario(zoo, exchange={"kind": "offsite", "distil_epochs": 1}), "public rows"),
        (text_scenario(zoo, exchange={"kind": "lora", "targets": ["nope"]}), "peft says"),
        (text_scenario(zoo, exchange=exact, defense=["median"]), "mean of the products"),
        (text_scenario(zoo, backdoor={"kind": "phrase", "trigger": "venus"}), "doesn't know"),
        (text_scenario(zoo, attackers=attackers("backdoor")), "there is none"),
    ]:
        with pytest.raises(fedray.InputError, match=says):
            set_up(scenario)


def test_a_models_own_code_is_not_run_unless_asked(zoo):
    Path("custom").mkdir()
    Path("custom/config.json").write_text(
        '{"model_type": "odd", "auto_map": {"AutoConfig": "c.C"}}'
    )
    Path("custom/c.py").write_text("open('ran', 'w')")
    save_file({}, "custom/model.safetensors")
    with pytest.raises(fedray.InputError, match="trust_remote_code"):
        set_up(text_scenario(zoo, model={"name": "custom"}))
    assert not Path("ran").exists()
