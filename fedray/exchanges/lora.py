"""Federated LoRA: W = W0 + s B A, of which only the factors and a new head are uploaded."""

import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fedray.config.exchange import ExchangePlan
from fedray.config.server import ServerSettings
from fedray.config.setup import Setup
from fedray.core import geometry
from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.jobs import Job
from fedray.core.layout import Layout, assign, trainable, travelling_buffers
from fedray.core.settings import BelowOne, Count, Positive
from fedray.core.updates import Updates
from fedray.exchanges.adapters import Adapters, tokenizer_saver
from fedray.exchanges.delta_clients import DeltaClients
from fedray.exchanges.deltas import DeltaServer
from fedray.models.decoder import Decoder
from fedray.models.hf import Hf
from fedray.models.transformer import Classifier, Flattened, PickledModel, Transformer, saved

ADAPTER = "default"
RESIDUAL = "residual"
TASK_TYPES = {Classifier: "SEQ_CLS", Decoder: "CAUSAL_LM"}
QUERY_AND_VALUE = re.compile(r"(q|v|query|value)(_lin|_proj)?|W?qkv(_proj)?|query_key_value|c_attn")


class Lora(Adapters):
    """Low-rank adapters through peft. Defenses see the changes to the factors and to the head;
    distances between those are not distances between the products.

    Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models".
    """

    kind: str = "lora"
    libraries: ClassVar[tuple[str, ...]] = ("peft",)
    rank: Count = 8
    alpha: Positive = 16.0
    """s = alpha / rank."""
    dropout: BelowOne = 0.0
    targets: list[str] | None = None
    """The layers that get factors, by name; by default peft's choice for the architecture. Where
    it has none, the attention's query and value layers, or failing those all linear layers."""
    aggregation: Literal["factors", "frozen_a", "exact"] = "factors"
    """`factors` averages A and B separately, which differs from the mean of the products by an
    error E. `frozen_a` trains only B, so E = 0. `exact` adds s E to everyone's W0, so that
    downloads carry the adapted matrices in full."""

    def adapt(self, model: Transformer, **overrides: Any) -> Transformer:
        try:
            import peft
        except ImportError as error:
            raise InputError(
                'LoRA needs an extra: pip install ".[text]".', ("exchange",)
            ) from error
        if isinstance(model.network, Flattened):
            raise InputError("peft needs the `pooled` head.", ("model", "head"))
        config = peft.LoraConfig(
            task_type=TASK_TYPES.get(type(model)),
            r=self.rank,
            lora_alpha=self.alpha,
            lora_dropout=self.dropout,
            target_modules=self.targets or _default_targets(model.network),
            modules_to_save=list(model.heads()) or None,
            fan_in_fan_out=any(type(part).__name__ == "Conv1D" for part in model.modules()),
            **overrides,
        )
        try:
            model.network = peft.get_peft_model(model.network, config)
        except ValueError as error:
            raise InputError(f"peft says: {error}"[:300], ("exchange", "targets")) from error
        for layer in adapted_layers(model).values():
            if not layer.lora_A:
                raise InputError(
                    "only linear layers and convolutions can be targets.", ("exchange", "targets")
                )
            if self.aggregation == "exact" and layer.weight.ndim != 2:
                raise InputError("exact aggregation needs linear layers.", ("exchange", "targets"))
            layer.lora_A.requires_grad_(self.aggregation != "frozen_a")
        return model

    def stored(self, setup: Setup, model: nn.Module) -> dict[str, Tensor]:
        """A frozen A is stored too, although it is never uploaded, as B is useless without it."""
        named = model.named_parameters()
        tensors = {name: p.detach() for name, p in named if p.requires_grad or "lora_A" in name}
        tensors |= travelling_buffers(model)
        return tensors | {name: value for name, value in model.named_buffers() if name == RESIDUAL}

    def arrange(self, setup: Setup, model: nn.Module) -> Transformer:
        model = super().arrange(setup, model)
        if self.aggregation == "exact":
            size = sum(layer.weight.numel() for layer in adapted_layers(model).values())
            model.register_buffer(RESIDUAL, next(model.parameters()).new_zeros(size))
        return model

    def plan(self, setup: Setup) -> ExchangePlan:
        scenario = setup.scenario
        if self.aggregation == "exact":
            if scenario.server != ServerSettings(weights=scenario.server.weights):
                raise InputError(
                    "exact aggregation is a plain mean: remove these settings.", ("server",)
                )
            for index, stage in enumerate(scenario.defense):
                if "aggregate" in stage.hooks() and not stage.is_mean:
                    message = (
                        f"exact aggregation is the mean of the products, which {stage.label} "
                        "would replace. Use filters and transforms, or `aggregation: frozen_a`."
                    )
                    raise InputError(message, ("defense", index))
            if scenario.protocol.caches_updates:
                raise InputError("exact aggregation is a plain mean, with no cache.", ("protocol",))
            if scenario.protocol.divisor is not None:
                raise InputError("exact aggregation needs `fixed`.", ("protocol", "sampling"))
            if len((plan := super().plan(setup)).payload.sizes) > 1:
                message = (
                    f"exact aggregation takes weights alone, and an upload has {plan.payload}."
                )
                raise InputError(message, ("exchange", "aggregation"))
            return replace(plan, leak="the residual is made from single updates")
        return super().plan(setup)

    def server(self, setup: Setup) -> "LoraServer":
        return (ExactServer if self.aggregation == "exact" else LoraServer)(setup, self)


def _default_targets(network: Any) -> list[str] | None:
    """None leaves the choice to peft."""
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as KNOWN
    from transformers.pytorch_utils import Conv1D

    if network.config.model_type in KNOWN:
        return None
    body = {
        layer for layer in network.base_model.modules() if isinstance(layer, nn.Linear | Conv1D)
    }
    if not body:
        message = "this model's body has no linear layer. Name its convolutions."
        raise InputError(message, ("exchange", "targets"))
    names = [name for name, layer in network.named_modules() if layer in body]
    return [name for name in names if QUERY_AND_VALUE.fullmatch(name.rpartition(".")[2])] or names


def adapted_layers(model: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}


class Residuals:
    """Sets W0 + residual in a model's adapted layers. The residual is flat, as [out, in] each."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = list(adapted_layers(model).values())
        self.originals = [layer.weight.detach().clone() for layer in self.layers]

    def split(self, residual: Tensor) -> list[Tensor]:
        shapes = {str(i): (one.out_features, one.in_features) for i, one in enumerate(self.layers)}
        return Layout(shapes).split(residual)

    @torch.no_grad()
    def set(self, residual: Tensor) -> None:
        parts = self.split(residual.to(self.layers[0].weight))
        for layer, original, part in zip(self.layers, self.originals, parts, strict=True):
            layer.weight.copy_(original.to(part) + (part.T if layer.fan_in_fan_out else part))


class LoraServer(DeltaServer):
    model: Transformer

    def __init__(self, setup: Setup, exchange: Lora) -> None:
        super().__init__(setup, exchange.initial_model(setup))
        self.exchange = exchange

    def exports(self) -> dict[str, Array]:
        model, settings = self._exported(), self.setup.scenario.model
        assert isinstance(settings, Hf)
        model.network.peft_config[ADAPTER].base_model_name_or_path = settings.name
        save = partial(model.network.save_pretrained, save_embedding_layers=False)
        return saved("adapter", save, tokenizer_saver(self.setup))

    def _exported(self) -> Transformer:
        self.current_model()
        return self.model


class ExactServer(LoraServer):
    """A version is the factors and the head, followed by the sum of all s E so far."""

    def __init__(self, setup: Setup, exchange: Lora) -> None:
        super().__init__(setup, exchange)
        self.residuals = Residuals(self.model)
        self.version = torch.cat([self.version, self.model.get_buffer(RESIDUAL).to(self.version)])
        self.pickled = PickledModel(self.model)

    def trainers(self) -> Callable[[str], DeltaClients]:
        return partial(ExactClients, self.setup.for_clients(), self.pickled)

    def apply(self, parts: dict[str, Tensor], aggregated: Callable[[], Updates]) -> bool:
        """E is the covariance of the clients' B and A, so their changes suffice to find it."""
        updates = aggregated()
        shares = (updates.weights / updates.weights.sum()).float()
        centred = updates.rows - geometry.mean(updates.rows, updates.weights)
        changes = dict(zip(self.layout.shapes, self.layout.split(centred), strict=True))
        errors = []
        for name, layer in adapted_layers(self.model).items():
            a, b = (changes[f"{name}.lora_{factor}.{ADAPTER}.weight"] for factor in "AB")
            errors.append(layer.scaling[ADAPTER] * torch.einsum("n,nor,nri->oi", shares, b, a))
        residual = self.version[self.layout.size :] + torch.cat(
            [error.flatten() for error in errors]
        )
        return super().apply(parts | {RESIDUAL: residual}, aggregated)

    def current_model(self) -> nn.Module:
        version = self.version.cpu()
        assign(self.model, version[: self.layout.size])
        self.residuals.set(self.model.get_buffer(RESIDUAL).copy_(version[self.layout.size :]))
        return self.model

    @torch.no_grad()
    def _exported(self) -> Transformer:
        """The residual has full rank, so each A becomes the identity and B the whole change."""
        self.current_model()
        parts = self.residuals.split(self.model.get_buffer(RESIDUAL))
        changes = {
            name: part
            + layer.scaling[ADAPTER] * layer.lora_B[ADAPTER].weight @ layer.lora_A[ADAPTER].weight
            for (name, layer), part in zip(adapted_layers(self.model).items(), parts, strict=True)
        }
        ranks = {
            name.removeprefix("network.base_model.model."): change.shape[1]
            for name, change in changes.items()
        }
        wide = deepcopy(self.model)
        wide.network = wide.network.unload()
        wide = self.exchange.adapt(wide, rank_pattern=ranks, alpha_pattern=ranks)
        for name, layer in adapted_layers(wide).items():
            layer.lora_A[ADAPTER].weight.copy_(torch.eye(layer.in_features))
            layer.lora_B[ADAPTER].weight.copy_(changes[name])
        for name, tensor in trainable(self.model).items():
            if "lora_" not in name:
                wide.get_parameter(name).copy_(tensor)
        return wide


class ExactClients(DeltaClients):
    def __init__(self, setup: Setup, pickled: PickledModel, device: str) -> None:
        model = pickled().to(device)
        super().__init__(setup, lambda: model, device)
        self.residuals, self.size = Residuals(model), Layout.of(model).size

    def _batching_key(self, job: Job) -> object:
        return super()._batching_key(job), job.version

    def weights_of(self, version: Tensor) -> Tensor:
        self.residuals.set(version[self.size :])
        return version[: self.size]
