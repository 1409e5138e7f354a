"""Rules that judge each public row by itself."""

import numpy as np
import pytest
import torch

import fedray


def test_per_sample_rules_by_hand():
    # Client 3 is the outlier on the first public row, and client 0 on the second.
    votes = torch.tensor([[0.9, 0.99], [0.8, 0.3], [0.7, 0.2], [0.01, 0.1]], dtype=torch.float64)
    logits = torch.stack([votes, 1 - votes], dim=2).log() + 5
    for chain, expected in (
        (["softmax"], [0.6025, 0.3975]),
        (["softmax", "median"], [0.75, 0.25]),
        (["cronus"], [0.8, 0.2]),
    ):
        consensus = fedray.defend(logits, chain).aggregate
        assert consensus.softmax(dim=1)[:, 0].tolist() == pytest.approx(expected)


def test_cronus_agrees_with_an_eigendecomposition():
    logits = torch.randn(7, 5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = fedray.defend(logits, [{"kind": "cronus", "f": 2}]).aggregate.softmax(dim=1)
    for sample, votes in enumerate(logits.softmax(dim=2).transpose(0, 1).numpy()):
        for _ in range(2):
            direction = np.linalg.eigh(np.cov(votes.T))[1][:, -1]
            votes = np.delete(votes, np.abs((votes - votes.mean(0)) @ direction).argmax(), axis=0)
        np.testing.assert_allclose(found[sample], votes.mean(axis=0))
