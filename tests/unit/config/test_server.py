"""Server optimizers against reference vectors."""

import numpy as np
import pytest
from support import double
from support.rule_vectors import both_sources

from fedray.config.server import ServerSettings


@both_sources
@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_reference_server_optimizers(optimizer, vectors):
    for case, inputs in vectors(f"fed{optimizer}"):
        given = {key: value for key, value in case["params"].items() if key not in ("eta", "v0")}
        server = ServerSettings(optimizer=optimizer, lr=case["params"]["eta"], **given)
        model, state = double(inputs["initial"]), {}
        for rows, expected in zip(inputs["rounds"], case["expected"]["vectors"], strict=True):
            mean = np.average(rows, axis=0, weights=inputs["num_examples"])
            change, state = server.step(double(mean), state)
            model += change
            np.testing.assert_allclose(model, expected, atol=case["atol"], rtol=0)
