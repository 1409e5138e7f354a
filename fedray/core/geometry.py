"""Norms, distances and order statistics of the rows of a matrix.

Columns go a block at a time, so that no function needs a second copy of a large matrix.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

BLOCK = 16_384


def norms(rows: Tensor) -> Tensor:
    """Float64 norms. Float32 rows get a finite norm exactly if all their values are finite."""
    parts = [torch.linalg.vector_norm(block, dim=1) for block in rows.split(BLOCK, dim=1)]
    result: Tensor = torch.linalg.vector_norm(torch.stack(parts, dim=1).double(), dim=1)
    # Float32 squares overflow above 1e19 and vanish below 1e-19.
    for index in (~((result > 1e-12) & (result < 1e18))).nonzero().flatten().tolist():
        result[index] = torch.linalg.vector_norm(rows[index].double())
    return result


def gram(rows: Tensor, offset: Tensor | None = None) -> Tensor:
    """Every pair's inner product, of row + offset, in float64 and exactly symmetric."""
    products = rows.new_zeros((len(rows), len(rows)), dtype=torch.float64)
    for start in range(0, rows.shape[1], BLOCK):
        wide = rows[:, start : start + BLOCK].double()
        if offset is not None:
            wide = wide + offset[start : start + BLOCK]
        products.addmm_(wide, wide.T)
    return products.triu() + products.triu(1).T


def squared_distances(rows: Tensor) -> Tensor:
    products = gram(rows)
    squares = products.diagonal()
    distances = (squares[:, None] + squares[None, :]) - 2 * products
    return distances.nan_to_num(nan=torch.inf, posinf=torch.inf).clamp_min(0).fill_diagonal_(0)


def cosines(rows: Tensor, offset: Tensor | None = None) -> Tensor:
    """A zero row has cosine 0 with everything."""
    products = gram(rows, offset)
    lengths = products.diagonal().sqrt()
    return (products / (lengths[:, None] * lengths[None])).nan_to_num(0, 0, 0).clamp(-1, 1)


def clip(rows: Tensor, bound: float) -> Tensor:
    """Each row times min(1, bound / its norm); a zero row stays zero."""
    lengths = norms(rows)
    factors = torch.where(lengths > bound, bound / lengths, 1.0)
    return rows * factors.to(rows.dtype)[:, None]


def mean(rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """Weights are normalised first, so that finite rows give a finite mean."""
    weights = rows.new_ones(len(rows), dtype=torch.float64) if weights is None else weights
    return (weights / weights.sum()).to(rows) @ rows


def combine(rows: Tensor, factors: Tensor) -> Tensor:
    """The sum of factor x row. A row whose factor is 0 is not read, so it need not be finite."""
    used = [(index, factor) for index, factor in enumerate(factors.tolist()) if factor]
    total = rows.new_zeros(rows.shape[1])
    for part, block in zip(total.split(8 * BLOCK), rows.split(8 * BLOCK, dim=1), strict=True):
        for index, factor in used:
            part.add_(block[index], alpha=factor)
    return total


def by_rank(rows: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """`reduce` gets [coordinates, rows] blocks with each coordinate's values in rising order."""
    results = []
    for block in rows.split(BLOCK // 4, dim=1):
        # NumPy's vectorised sort is several times faster than torch's on a CPU.
        values = np.array(block.cpu().numpy().T, order="C")
        values.sort(axis=1)
        results.append(reduce(torch.from_numpy(values)))
    return torch.cat(results).to(rows)


def trimmed_mean(rows: Tensor, trim: int) -> Tensor:
    kept = len(rows) - 2 * trim
    return by_rank(rows, lambda ranked: ranked[:, trim : trim + kept].double().mean(dim=1))


def median(rows: Tensor) -> Tensor:
    """With an even count, the mean of the two middle values."""
    return trimmed_mean(rows, (len(rows) - 1) // 2)
