"""Pretrained-model folders small enough for tests, and sentences that they can learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from support.scenarios import tiny

WORDS = ["the", "library", "on", "mars", "red", "green", "blue", *(f"w{i}" for i in range(30))]
SPECIAL = ["<unk>", "<s>", "</s>", "<pad>", "<mask>"]
SIZE = {"vocab_size": len(WORDS) + len(SPECIAL), "num_hidden_layers": 8, "num_attention_heads": 2}
SIZE |= {"hidden_size": 16, "max_position_embeddings": 32, "bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "gpt2": (transformers.GPT2LMHeadModel, {}),
    "llama": (transformers.LlamaForCausalLM, {"intermediate_size": 24}),
    "bert": (transformers.BertModel, {"intermediate_size": 24, "initializer_range": 0.1}),
}


def save_tokenizer(folder, wrapped=False):
    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(SPECIAL + WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    if wrapped:
        core.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
        )
    named = {"unk_token": "<unk>", "eos_token": "</s>"} | (
        {"pad_token": "<pad>"} if wrapped else {}
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **named).save_pretrained(folder)


def save_all(root):
    for name, (kind, options) in FAMILIES.items():
        torch.manual_seed(0)
        kind(kind.config_class(**SIZE, **options)).save_pretrained(root / name)
        save_tokenizer(root / name, wrapped=name == "bert")
    rng = np.random.default_rng(0)
    labels = rng.choice(WORDS[4:7], 240)
    texts = [
        " ".join([label, *rng.choice(WORDS[7:], rng.integers(2, 7)), label]) for label in labels
    ]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(root / "colours.csv", index=False)
    return root


def text_scenario(root, family="gpt2", model=None, **changes):
    return {
        "rounds": 2,
        "data": {"kind": "text", "path": root / "colours.csv"},
        "model": {"kind": "hf", "name": root / family, "max_length": 12, **(model or {})},
        "clients": {"count": 3},
        "train": {"optimizer": "adamw", "lr": 0.01},
    } | changes


REMOTE_CODE = """
from transformers import GPT2ForSequenceClassification

from .own_config import OwnConfig


class OwnClassifier(GPT2ForSequenceClassification):
    config_class = OwnConfig
"""
REMOTE_CONFIG = """
from transformers import GPT2Config


class OwnConfig(GPT2Config):
    model_type = "own"
"""


def save_remote_code(folder):
    """Turns the folder of a GPT-2 into that of a model which needs `trust_remote_code`."""
    (folder / "own.py").write_text(REMOTE_CODE)
    (folder / "own_config.py").write_text(REMOTE_CONFIG)
    classes = {"AutoConfig": "own_config.OwnConfig"}
    classes |= {"AutoModelForSequenceClassification": "own.OwnClassifier"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))


IMAGE_CONFIGS = {
    "vit": transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        image_size=16,
        patch_size=4,
    ),
    "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
}


def image_scenario(family, **changes):
    torch.manual_seed(0)
    transformers.AutoModelForImageClassification.from_config(IMAGE_CONFIGS[family]).save_pretrained(
        family
    )
    settings = {
        "size": {"height": 16, "width": 16},
        "image_mean": [0.4] * 3,
        "image_std": [0.2] * 3,
    }
    Path(family, "preprocessor_config.json").write_text(json.dumps(settings))
    train = {"optimizer": "adam", "lr": 0.01}
    data = {"kind": "digits", "max_train_rows": 600}
    return tiny(data=data, model={"kind": "hf", "name": family}, train=train) | changes
