"""A backdoor's lifespan."""

import pytest

from fedray.evaluation.lifespan import Lifespan


def test_lifespan_by_hand():
    lifespan = Lifespan(last_attacked=2)
    found = [
        lifespan.metrics(r, {"backdoor_accuracy": a, "accuracy": 1})
        for r, a in enumerate([0.1, 0.9, 0.4, 0.6, 0.2], 1)
    ]
    assert [tuple(metrics.values())[3:] for metrics in found[2:]] == [(0, 0), (2, 1), (2, 0)]
    assert tuple(found[-1].values())[:3] == pytest.approx((1, 0.44, 0.9))
