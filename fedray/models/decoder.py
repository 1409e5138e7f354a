"""Pretrained decoders as next-token models."""

from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from fedray.core.errors import InputError
from fedray.models.transformer import Transformer
from fedray.tasks.next_token.task import Positions, trimmed
from fedray.tasks.text.task import PADDING


class Subwords:
    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.eos_token_id is None:
            raise InputError("this model's tokenizer has no end token.", ("name",))
        self.tokenizer = tokenizer
        rules = f"{tokenizer.eos_token_id} {tokenizer.backend_tokenizer.to_str()}"
        self.identity = sha256(rules.encode()).hexdigest()

    def encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False)
        return [[*tokens, self.tokenizer.eos_token_id] for tokens in encoded["input_ids"]]

    def names(self) -> list[str]:
        return list(map(str, self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer)))))


class Decoder(Transformer):
    def encode(self, ids: Tensor) -> dict[str, Tensor]:
        tokens = trimmed(ids)
        return {
            "input_ids": tokens,
            "attention_mask": (ids != PADDING)[:, : tokens.shape[1]].long(),
        }

    def forward(self, ids: Tensor) -> Positions:
        with self.arithmetic(ids):
            states = self.body(input_ids=trimmed(ids)).last_hidden_state
        head = self._logits if self.autocast else self.network.get_output_embeddings()
        return Positions(states, head)

    def _logits(self, states: Tensor) -> Tensor:
        with self.arithmetic(states):
            logits: Tensor = self.network.get_output_embeddings()(states)
        return logits.float()

    @torch.no_grad()
    def check_head(self) -> None:
        """Some architectures rescale their logits after the output layer."""
        ids = torch.arange(4)[None]
        states = self.network.eval().base_model(input_ids=ids).last_hidden_state
        plain = self.network.get_output_embeddings()(states)
        if not torch.allclose(plain, self.network(input_ids=ids).logits, atol=1e-3):
            raise InputError("this model's logits are not those of its output layer.", ("name",))
