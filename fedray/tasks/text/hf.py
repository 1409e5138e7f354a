"""Pretrained language models as classifiers."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from fedray.core.errors import InputError
from fedray.core.settings import Whole, resolve_path
from fedray.tasks.task import Examples, Model, Task
from fedray.tasks.text import pretrained
from fedray.tasks.text.classifier import Classifier, Flattened
from fedray.tasks.text.task import PADDING, TextTask

SpecialToken = Literal["bos_token", "eos_token", "unk_token", "pad_token", "mask_token"]


def _folder_or_name(name: Any) -> Any:
    path = resolve_path(name)
    return path if isinstance(path, str) and Path(path).is_dir() else name


class Hf(Model):
    """A pretrained transformer with a new classification head."""

    kind: str = "hf"
    name: Annotated[str, BeforeValidator(_folder_or_name)] = "distilbert/distilbert-base-uncased"
    """On the Hugging Face hub, or a folder."""
    revision: str | None = None
    head: Literal["pooled", "flattened"] = "pooled"
    """The architecture's own head in transformers, or one linear layer on all positions."""
    tune: Literal["all", "head"] = "all"
    """What trains when deltas or logits are exchanged."""
    max_length: Annotated[int, Field(ge=4, le=32_768)] = 128
    """In tokens; longer sentences are cut."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the matrix products. Weights and uploads stay in float32."""
    special_tokens: dict[SpecialToken, str] = {}
    """For a model whose files don't name them."""
    extra_tokens: Whole = 0
    """Spare rows to add to the embedding."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model."""
    allow_pickle: bool = False
    """Read pickled weights if there are no others."""

    def adapt(self, task: Task) -> Task:
        if not isinstance(task, TextTask):
            raise InputError("this model reads sentences, so it needs `data: {kind: text}`.")
        folder = pretrained.fetch(
            self.name, self.revision, self.trust_remote_code, self.allow_pickle
        )
        digest, tokens = (
            pretrained.fingerprint(folder, self.allow_pickle),
            self.special_tokens.items(),
        )
        files = pretrained.Pretrained(
            self.name, folder, digest, self.trust_remote_code, tuple(tokens)
        )
        try:
            config, tokenizer = files.config(), files.tokenizer()
        except (OSError, ValueError) as error:
            raise InputError(f"can't load {self.name}: {error}", ("name",)) from error
        if tokenizer.pad_token is None or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(
                f"{self.name} has no tokenizer with a padding or end token.", ("name",)
            )
        longest = min(getattr(config, "max_position_embeddings", 10**9), tokenizer.model_max_length)
        if self.max_length > longest:
            raise InputError(f"this model takes at most {longest} tokens.", ("max_length",))

        splits = {name: self._tokenise(tokenizer, split) for name, split in task.splits.items()}
        description = task.description | {"pretrained_sha256": digest}
        shape = (self.max_length,)
        return replace(
            task, splits=splits, input_shape=shape, pretrained=files, description=description
        )

    def _tokenise(self, tokenizer: Any, examples: Examples) -> Examples:
        ids = np.full((len(examples), self.max_length), PADDING, dtype=np.int32)
        if len(examples):
            encoded = tokenizer(
                examples.inputs.tolist(), truncation=True, max_length=self.max_length
            )
            for row, tokens in zip(ids, encoded["input_ids"], strict=True):
                row[: max(1, len(tokens))] = tokens or tokenizer.pad_token_id
        return Examples(ids, examples.labels)

    def build(self, task: Task) -> Classifier:
        return self._classifier(task, with_weights=True)

    def outline(self, task: Task) -> Classifier:
        with torch.device("meta"):
            return self._classifier(task, with_weights=False)

    def _classifier(self, task: Task, with_weights: bool) -> Classifier:
        files = task.pretrained if isinstance(task, TextTask) else None
        if files is None or files.name != self.name:
            raise InputError("all clients must read the same tokens, and so share `model.name`.")
        library, config, tokenizer = pretrained.transformers(), files.config(), files.tokenizer()
        config.id2label = dict(enumerate(task.classes))
        config.label2id = {name: index for index, name in enumerate(task.classes)}
        config.pad_token_id, config.use_cache = tokenizer.pad_token_id, False
        options = {"dtype": torch.float32, "trust_remote_code": self.trust_remote_code}
        pooled = self.head == "pooled"
        auto = library.AutoModelForSequenceClassification if pooled else library.AutoModel
        try:
            network = (
                auto.from_config(config, **options)
                if not with_weights
                else auto.from_pretrained(
                    files.folder, config=config, ignore_mismatched_sizes=True, **options
                )
            )
        except ValueError as error:
            raise InputError(f"{self.name} can't classify: {error}"[:300], ("name",)) from error
        rows = max(config.vocab_size, len(tokenizer)) + self.extra_tokens
        if rows > config.vocab_size:
            network.resize_token_embeddings(rows, mean_resizing=False)
        if not pooled:
            network = Flattened(network, self.max_length, len(task.classes))
        classifier = Classifier(network, self.precision == "bfloat16")
        network.base_model.requires_grad_(self.tune == "all")
        return classifier
