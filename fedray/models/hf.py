"""Pretrained models, to classify sentences or images, or to predict the next token."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.errors import InputError, under
from fedray.core.layout import trainable, travelling_buffers
from fedray.core.paths import FolderOrName
from fedray.core.settings import Count, Whole, updated
from fedray.core.streams import torch_seeded
from fedray.models.base import Model
from fedray.models.decoder import Decoder, Subwords
from fedray.models.transformer import Classifier, Flattened, PickledModel, Transformer
from fedray.models.vision import ImageClassifier, Preprocessing
from fedray.tasks import pretrained
from fedray.tasks.next_token.data import Untokenised
from fedray.tasks.task import Examples, Task
from fedray.tasks.text.task import PADDING, TextTask

IMAGE_MODELS = "name one such as microsoft/resnet-50."
SpecialToken = Literal["bos_token", "eos_token", "unk_token", "pad_token", "mask_token"]


class Hf(Model):
    """A pretrained model: a classifier of `text` or images, or a decoder for `authored_text`."""

    kind: str = "hf"
    libraries: ClassVar[tuple[str, ...]] = ("transformers",)
    name: FolderOrName = "distilbert/distilbert-base-uncased"
    """A model's name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    head: Literal["pooled", "flattened"] = "pooled"
    """The architecture's own head in transformers, or one linear layer on all positions."""
    tune: Literal["all", "head"] = "all"
    """What trains when deltas or logits are exchanged."""
    last_blocks: Count | None = None
    """Freeze the embeddings and all but this many blocks at the end."""
    max_length: Annotated[int, Field(ge=4, le=32_768)] = 128
    """The length in tokens at which sentences to classify are truncated."""
    image_size: Annotated[int, Field(ge=8, le=4096)] | None = None
    """Images are scaled to this side; by default the one that the model was trained with."""
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """The precision of matrix products. Weights and uploads stay in float32. `auto` is bfloat16
    where the device has instructions for it; elsewhere that is many times slower than float32. The
    run's scenario.yaml holds what was picked."""
    special_tokens: dict[SpecialToken, str] = {}
    """The special tokens of a model whose files don't name them."""
    extra_tokens: Whole = 0
    """Spare rows to add to the embedding."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model."""
    allow_pickle: bool = False
    """Read pickled weights if there are no others."""

    def with_precision(self, has_bfloat16: Callable[[], bool]) -> Self:
        if self.precision != "auto":
            return self
        return updated(self, precision="bfloat16" if has_bfloat16() else "float32")

    def adapt(self, task: Task) -> Task:
        if not isinstance(task, Untokenised) and task.image_shape and task.classifies:
            return self._for_images(task)
        if not isinstance(task, TextTask | Untokenised):
            raise InputError("this model needs images, `data: {kind: text}` or `authored_text`.")
        files = self._files()
        try:
            config, tokenizer = files.config(), files.tokenizer()
        except (OSError, ValueError) as error:
            raise InputError(f"can't load {self.name}: {error}", ("name",)) from error
        if tokenizer.pad_token is None or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(
                f"{self.name} has no tokenizer with a padding or end token.", ("name",)
            )
        longest = min(getattr(config, "max_position_embeddings", 10**9), tokenizer.model_max_length)
        too_long = f"{self.name} takes at most {longest} tokens."
        noted = {"pretrained_sha256": files.fingerprint}
        if isinstance(task, Untokenised):
            self._check_decoder(config)
            if task.data.window > longest:
                with under("data", root=True):
                    raise InputError(too_long, ("window",))
            windows = task.tokenise(Subwords(tokenizer))
            return replace(windows, pretrained=files, description=windows.description | noted)
        if self.max_length > longest:
            raise InputError(too_long, ("max_length",))
        return replace(
            task,
            splits={name: self._tokenise(tokenizer, split) for name, split in task.splits.items()},
            input_shape=(self.max_length,),
            pretrained=files,
            description=task.description | noted,
        )

    def _for_images(self, task: Task) -> Task:
        if getattr(task, "normalization", None):
            raise InputError(
                "normalises images itself, so give it pixels between 0 and 1.", ("kind",)
            )
        if self.name == type(self).model_fields["name"].default:
            raise InputError(f"this model needs text. For images, {IMAGE_MODELS}", ("name",))
        if self.head != "pooled":
            raise InputError("must be `pooled` for images.", ("head",))
        files = self._files()
        try:
            known = (
                type(files.config())
                in pretrained.transformers().MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
            )
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"can't load {self.name}: {error}", ("name",)) from error
        if not known:
            message = f"{self.name} classifies no images. To do so, {IMAGE_MODELS}"
            raise InputError(message, ("name",))
        noted = task.description | {"pretrained_sha256": files.fingerprint}
        return replace(task, pretrained=files, description=noted)

    def _files(self) -> pretrained.Pretrained:
        trusted, tokens = self.trust_remote_code, tuple(self.special_tokens.items())
        folder = pretrained.fetch(self.name, self.revision, trusted, self.allow_pickle)
        digest = pretrained.fingerprint(folder, self.allow_pickle)
        return pretrained.Pretrained(self.name, folder, digest, trusted, tokens)

    def _check_decoder(self, config: Any) -> None:
        if type(config) in pretrained.transformers().MODEL_FOR_MASKED_LM_MAPPING:
            message = f"{self.name} reads ahead. Use a decoder, such as distilbert/distilgpt2."
            raise InputError(message, ("name",))
        for key, usual in (("head", "pooled"), ("tune", "all")):
            if getattr(self, key) != usual:
                raise InputError("is for classifying: a decoder keeps its own head.", (key,))

    def _tokenise(self, tokenizer: Any, examples: Examples) -> Examples:
        ids = np.full((len(examples), self.max_length), PADDING, dtype=np.int32)
        if len(examples):
            encoded = tokenizer(
                examples.inputs.tolist(), truncation=True, max_length=self.max_length
            )
            for row, tokens in zip(ids, encoded["input_ids"], strict=True):
                row[: max(1, len(tokens))] = tokens or tokenizer.pad_token_id
        return Examples(ids, examples.labels)

    def build(self, task: Task) -> Transformer:
        return self._assemble(task, with_weights=True)

    def create(self, task: Task, rng: np.random.Generator) -> Transformer:
        # Only BatchNorm changes these models' buffers, so no second copy is needed to find out.
        with torch_seeded(rng):
            return self.build(task).float()

    def stored_tensors(self, model: nn.Module) -> dict[str, Tensor]:
        """Frozen weights are left out, as the pretrained model's files have them."""
        trained = {name: tensor.detach() for name, tensor in trainable(model).items()}
        return trained | travelling_buffers(model)

    def pickled(self, model: nn.Module) -> PickledModel:
        return PickledModel(model)

    def outline(self, task: Task) -> Transformer:
        with torch.device("meta"):
            return self._assemble(task, with_weights=False)

    def _assemble(self, task: Task, with_weights: bool) -> Transformer:
        network, autocast = self._network(task, with_weights), self.precision == "bfloat16"
        if self.head == "flattened":
            network = Flattened(network, self.max_length, len(task.classes))
        model: Transformer
        if task.image_shape and task.pretrained:
            preprocessing = Preprocessing.read(task.pretrained.folder, self.image_size)
            model = ImageClassifier(network, autocast, task.image_shape, preprocessing)
        else:
            model = (Classifier if task.classifies else Decoder)(network, autocast)
        if isinstance(model, Decoder) and with_weights:
            model.check_head()
        if self.tune == "head" or self.last_blocks:
            (network.base_model if task.classifies else network).requires_grad_(False)
        if self.last_blocks:
            blocks = getattr(*model.blocks())
            if self.last_blocks > len(blocks) or self.tune == "head":
                message = f"needs `tune: all`, and this model has {len(blocks)} blocks."
                raise InputError(message, ("last_blocks",))
            blocks[-self.last_blocks :].requires_grad_(True)
        return model

    def _network(self, task: Task, with_weights: bool) -> Any:
        files = task.pretrained
        if files is None or files.name != self.name:
            raise InputError("all clients must read the same tokens, and so share `model.name`.")
        library, config = pretrained.transformers(), files.config()
        tokenizer = None if task.image_shape else files.tokenizer()
        if tokenizer is not None:
            config.pad_token_id, config.use_cache = tokenizer.pad_token_id, False
        auto = library.AutoModelForCausalLM
        if task.classifies:
            config.id2label = dict(enumerate(task.classes))
            config.label2id = {name: index for index, name in enumerate(task.classes)}
            pooled = self.head == "pooled"
            auto = library.AutoModelForSequenceClassification if pooled else library.AutoModel
            auto = library.AutoModelForImageClassification if task.image_shape else auto
        options = {"dtype": torch.float32, "trust_remote_code": self.trust_remote_code}
        try:
            network = (
                auto.from_config(config, **options)
                if not with_weights
                else files.load(auto, config=config, ignore_mismatched_sizes=True)
            )
        except ValueError as error:
            message = f"{self.name} can't do this task: {error}"[:300]
            raise InputError(message, ("name",)) from error
        if tokenizer is None:
            return network
        rows = max(config.vocab_size, len(tokenizer)) + self.extra_tokens
        if rows > config.vocab_size:
            network.resize_token_embeddings(rows, mean_resizing=False)
        return network
