"""Text classification, and the phrase backdoor."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from support import set_up
from support.tiny_transformers import text_scenario


def test_empty_and_repeated_texts_and_links_are_removed(zoo):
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
