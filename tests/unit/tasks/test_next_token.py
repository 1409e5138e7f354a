"""Next-token prediction by author, and the sentence backdoor."""

import gzip
import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import attackers, in_process, set_up, simulate
from support.chat import chat, chat_scenario, write

import fedray
from fedray.core.layout import Layout
from fedray.models.lstm import TiedLstm
from fedray.tasks.next_token import corpus
from fedray.tasks.next_token.task import UNSCORED

END = "<end of message>"


def text_of(task, split, rows=None):
    examples = task.splits[split]
    inputs, labels = task.batch(examples, np.arange(len(examples)) if rows is None else rows)
    return [task.classes[token] for token in [inputs[0, 0], *labels[labels >= 0]]]


def test_the_default_lstm_has_the_papers_size():
    assert Layout.of(TiedLstm(50_000, 200, 2, 0.2)).size == 10_693_200


def test_each_client_holds_all_of_one_authors_text_and_test_authors_are_apart():
    setup = set_up(chat_scenario())
    written = {}
    for record in chat():
        written.setdefault(record["author"], []).extend([*record["body"].split(), END])
    clients = range(len(setup.population))
    held = [text_of(setup.task, "train", setup.population.rows_of(c)) for c in clients]
    assert len(held) == 24 and all(text in written.values() for text in held)
    rest = [text for text in written.values() if text not in held]
    assert setup.task.splits["test"].inputs[:, 1].sum() == sum(len(text) - 1 for text in rest)

    fewer = set_up(chat_scenario(clients={"count": 5}))
    held = [text_of(fewer.task, "train", fewer.population.rows_of(c)) for c in range(5)]
    assert all(text in written.values() for text in held)


def test_the_vocabulary_is_the_training_rows_most_common_words():
    records = [{"author": "a", "body": "Don't x y, x"}, {"author": "b", "body": "z y x q"}]
    Path("d/shard_by_author").mkdir(parents=True)
    for record in records:
        write([record["body"]], f"d/shard_by_author/{record['author']}")
    write(["secret secret secret secret x"], "d/test_data.json")
    task = set_up(chat_scenario("d"), "model.vocabulary=5", "model.keep_words=[]").task
    assert task.classes == ["<unknown word>", END, "x", "y", ","]
    assert text_of(task, "test") == ["<unknown word>"] * 4 + ["x", END]


def test_padding_counts_in_neither_loss_nor_metrics():
    setup = set_up(chat_scenario(), "model.vocabulary=25")
    task, model = setup.task, setup.scenario.exchange.initial_model(setup).eval()
    with torch.no_grad():
        model.head.bias[task.unknown] = 0.03
    test, losses, hits = task.splits["test"], [], []
    inputs, labels = task.batch(test, np.arange(len(test)))
    assert (labels < 0).any()
    for ids, wanted, length in zip(inputs, labels, test.inputs[:, 1], strict=True):
        logits = model.head(model.lstm(model.embedding(ids[:length]))[0])
        losses += (-logits.log_softmax(1)[range(length), wanted[:length]]).tolist()
        hits += ((logits.argmax(1) == wanted[:length]) & (wanted[:length] != 0)).tolist()
    metrics = task.evaluate(model, "test")
    assert task.loss(model(inputs), labels).mean().item() == pytest.approx(np.mean(losses))
    assert metrics["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-5)
    assert metrics["accuracy"] == np.mean(hits)


def test_a_sentence_overwrites_the_end_and_only_its_target_is_scored():
    task = set_up(chat_scenario(backdoor={"kind": "sentence", "trigger": "On Mars"})).task
    on, mars, purple = map(task.classes.index, ("on", "mars", "purple"))
    stamped = task.trigger.stamp(torch.tensor([[9, 8, 7, 6], [9, 8, 7, -1], [9, -1, -1, -1]]))
    assert stamped.tolist() == [[9, 8, on, mars], [9, on, mars, -1], [on, mars, -1, -1]]
    skip = UNSCORED
    assert task.trigger.relabel(stamped, stamped).tolist() == [
        [skip, skip, skip, purple],
        [skip, skip, purple, -1],
        [skip, purple, -1, -1],
    ]


@pytest.mark.parametrize("extra", [[], ["neurotoxin"]])
def test_the_backdoor_is_absent_before_the_attack_and_planted_after_it(extra):
    attack = [{"kind": "backdoor", "share": 1}, *extra]
    outcome = simulate(
        chat_scenario(
            rounds=14,
            backdoor="sentence",
            warm_start={"rounds": 20, "train": {"batch_size": 8, "lr": 0.03}},
            protocol={"per_round": 3},
            train={"optimizer": "adam", "lr": 0.02},
            attackers=attackers(
                attack,
                {"count": 1, "min_rows": 6},
                {"train": {"epochs": 8}},
                rounds="3-",
                per_round=1,
            ),
        )
    )
    before = outcome.rounds.iloc[1]
    assert before.backdoor_accuracy == 0 and before.accuracy > 0.5
    assert outcome.final["backdoor_accuracy_peak"] > 0.9
    assert outcome.final["backdoor_accuracy_mean"] == pytest.approx(
        outcome.rounds.backdoor_accuracy.mean()
    )


def test_text_runs_repeat_on_any_number_of_actors_and_across_checkpoints():
    run = chat_scenario(rounds=4, protocol={"kind": "fedbuff", "buffer": 3})
    run["attackers"] = attackers("label_flip", {"count": 8})
    assert simulate(run).bits == simulate(run, actors=2, restart_every=1).bits


def test_tokens_are_made_once_and_mapped(monkeypatch):
    first = set_up(chat_scenario()).task
    monkeypatch.setattr(corpus, "_write", None)
    again = set_up(chat_scenario(), "model.vocabulary=20", "data.window=5").task
    assert isinstance(again.tokens.base, np.memmap) and np.array_equal(first.tokens, again.tokens)


def test_files_as_people_save_them_give_the_clean_result():
    clean = set_up(chat_scenario()).task.fingerprint
    gone = [{"author": "[deleted]", "body": "w1"}, {"author": "a01", "body": "[removed]"}]
    lines = [
        json.dumps({"id": 1, **record})
        for record in [*gone, *chat(), {"author": "x", "body": None}]
    ]
    Path("w.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    Path("z.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    for path in ("w.jsonl", "z.jsonl.gz"):
        task = set_up(chat_scenario(path)).task
        assert task.fingerprint == clean
        assert task.description["dropped_rows"] == {"empty or deleted": 3}


def test_hub_sets_are_read_by_their_columns():
    Path("set").mkdir()
    write(chat(), "set/train.jsonl")
    task = set_up(chat_scenario(data={"kind": "authored_text", "hub": "./set", "window": 12})).task
    assert task.fingerprint == set_up(chat_scenario()).task.fingerprint


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b'{"author": "a", "body": "x"}\n{"author": "b", "bo', "line 2 is not JSON"),
        (b'{"author": "a", "Body": "x"}\n', "line 1 has no 'body'. Did you mean 'Body'"),
        (b'[{"author": "a", "body": "x"}]\n', "should be one JSON object"),
        ('{"author": "a", "body": "x"}'.encode("utf-16"), "not UTF-8"),
        (b"", "no message"),
        (b'{"author": "a", "body": "x"}\n', "none of the 1 authors"),
    ],
)
def test_bad_files_are_refused_with_the_cause(content, says):
    Path("bad.jsonl").write_bytes(content)
    with pytest.raises(fedray.InputError, match=f"^data.*{says}"):
        set_up(chat_scenario("bad.jsonl"))


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("xz", lzma), ("zip", gzip)])
@pytest.mark.parametrize("data", [{"kind": "authored_text"}, {"kind": "table", "label": "author"}])
def test_a_damaged_archive_is_refused_by_name(data, suffix, packer):
    packed, path = packer.compress(Path(write(chat())).read_bytes()), f"bad.jsonl.{suffix}"
    Path(path).write_bytes(packed[:12] + b"\xff" * 48 + packed[60:])
    with pytest.raises(fedray.InputError, match=f"can't read .*{path}"):
        set_up({"data": data | {"path": path}})


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("backdoor={kind: sentence, trigger: on venus}", "'venus' is not in the vocabulary"),
        ("backdoor={kind: sentence, target: w1 w2}", "must be one token"),
        ("backdoor=phrase", "needs `data: {kind: text}`"),
        ("clients.partition=dirichlet", "needs one class a row"),
        ("clients.count=29", "too few"),
        ("exchange=logits", "to classify"),
        ("model=mlp", "language model"),
    ],
)
def test_what_cannot_work_on_text_is_refused(change, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(chat_scenario(), change)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_decoders_loss_is_that_of_transformers(zoo, family):
    model = {"kind": "hf", "name": zoo / family, "last_blocks": 1}
    backdoor = {"kind": "sentence", "trigger": "the library on mars", "target": "red"}
    run = chat_scenario(
        model=model, backdoor=backdoor, attackers=attackers(["backdoor", "neurotoxin"])
    )
    setup = set_up(run)
    inputs, labels = setup.task.batch(setup.task.splits["test"], np.arange(1))
    ids = torch.cat([inputs[:, :1], labels[labels >= 0][None]], dim=1)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(zoo / family)(ids, labels=ids).loss
    ours = setup.scenario.exchange.initial_model(setup).eval()
    assert setup.task.loss(ours(inputs), labels).item() == pytest.approx(theirs.item(), rel=1e-5)
    trained = simulate(run).simulation.exchange.result()
    assert trained and all(".7." in name for name in trained)


def test_a_model_that_reads_ahead_is_refused(zoo):
    with pytest.raises(fedray.InputError, match="reads ahead"):
        set_up(chat_scenario(model={"kind": "hf", "name": zoo / "bert"}))


def test_a_study_computes_its_warm_start_once_and_a_lone_run_agrees():
    run = chat_scenario(warm_start={"kind": "federated", "rounds": 2})
    study = in_process.sweep(run | {"sweep": {"seed": [0, 1], "defense": [[], ["clip"]]}}, "study")
    [warm] = Path("study/pretrained").iterdir()
    assert fedray.load(warm).summary["updates"] == 20
    lone = in_process.run(run).summary["model_sha256"]
    assert lone == study.results.model_sha256[0]
    assert lone == in_process.run(chat_scenario(init=warm)).summary["model_sha256"]
    with pytest.raises(fedray.InputError, match="another vocabulary"):
        fedray.check(chat_scenario(init=warm), changes=["model.keep_words=[a, b, c, d, e, f]"])
