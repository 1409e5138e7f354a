"""`record.updates`, and its figure."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from support import attackers, in_process, simulate, tiny

import fedray
from fedray.studies.report.defense_parts import two_components


def test_vectors_are_the_uploads_after_the_attack_and_before_the_defense():
    scenario = tiny(attackers=attackers("sign_flip"), protocol={"kind": "fedbuff", "buffer": 5})
    scenario |= {"defense": [{"kind": "clip", "bound": 0.001}], "record": {"updates": "2-3"}}
    run, outcome = in_process.run(scenario, "run"), simulate(scenario, "record={}")
    for round_ in (2, 3):
        signs = np.where(run.updates[run.updates["round"] == round_].attack.notna(), -1, 1)
        expected = np.stack(outcome.uploads(round_)) * signs[:, None]
        np.testing.assert_array_equal(run.vectors(round_), expected)
    assert run.final == outcome.final
    with pytest.raises(fedray.InputError, match=r"round 4 was not recorded\. Rounds 2 to 3 were"):
        run.vectors(4)
    assert "rounds 2-3, about 36.4 kB" in fedray.check(scenario)  # 2 x 5 x 910 x 4 bytes
    with pytest.raises(fedray.InputError, match="the run ends after round 4"):
        fedray.check(scenario, changes=["record.updates=5-"])


def test_two_components_are_those_of_pca():
    rows = np.random.default_rng(0).normal(size=(12, 30)) * np.linspace(1, 0.01, 30) ** 4
    (places, shares), pca = two_components(rows.astype("f") * 1e25), PCA(2)
    np.testing.assert_allclose(abs(places) / 1e25, abs(pca.fit_transform(rows)), atol=1e-3)
    np.testing.assert_allclose(shares, pca.explained_variance_ratio_, rtol=1e-3)
    for flat in (np.ones((1, 5)), np.ones((4, 5)), np.zeros((0, 5))):
        assert not two_components(flat)[0].any()
