"""`fedray.Defense`: a chain that keeps its state from call to call, for tests without a run."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from torch import Tensor, nn

from fedray.config.document import locating
from fedray.config.reading import as_document
from fedray.config.validation import use_plugins
from fedray.policies.defenses.base import Stage
from fedray.policies.defenses.chain import Defended
from fedray.policies.defenses.standalone import Chain, StandaloneDefense


class Defense(StandaloneDefense):
    """Call it with an [n, d] matrix for each round. It needs no Ray.

    `chain` is written as a scenario's `defense`, and may hold instances of your own stages. `model`
    is the global model, as a flat vector or a module. `trusted_rows` are the server's inputs and
    labels, whose `loss` is by default the cross-entropy.
    """

    def __init__(
        self,
        chain: Sequence[Mapping[str, Any] | str | Stage],
        *,
        seed: int | None = 0,
        model: Tensor | nn.Module | None = None,
        trusted_rows: tuple[Tensor, Tensor] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        plugins: Sequence[str | PathLike[str]] = (),
    ) -> None:
        self._document = as_document({"defense": chain})
        with locating(self._document, ""):
            if plugins:
                use_plugins(plugins)
            super().__init__(Chain.model_validate(self._document), seed, model, trusted_rows, loss)

    def __call__(self, rows: Any, **known: Any) -> Defended:
        """One round. `clients`, `staleness`, `weights` and `reports` have an entry for each row,
        and `trusted` is the server's own update.
        """
        with locating(self._document, ""):
            return super().__call__(rows, **known)
