"""What an asynchronous defense may ask of the server, in a run and through `fedray.Defense`."""

import numpy as np
import pytest
import torch
from support import simulate, tiny
from support.plugins import plugged
from torch import nn

import fedray
from fedray.extend import Stage

SEEN = []
TRUSTED = {"kind": "digits", "trusted_fraction": 0.2}


class Asking(Stage):
    kind: str = "test_asking"
    needs_trusted = True
    keeps_versions = 3
    back: int = 2

    def transform(self, updates, context):
        versions = [*updates.versions.tolist(), max(0, context.server.round - 1 - self.back)]
        moved = context.model_at(versions[0]) + updates.rows[0]
        module, batches = context.module(moved), list(context.trusted_batches())
        inputs, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
        losses = context.trusted_loss(moved), nn.functional.cross_entropy(module(inputs), labels)
        models = {version: context.model_at(version).clone() for version in versions}
        SEEN.append((versions[:-1], models, losses, moved, module))
        return updates.rows


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


@pytest.mark.parametrize("restart_every", [None, 2])
def test_versions_models_and_losses_in_a_run(restart_every):
    scenario = tiny(rounds=9, data=TRUSTED, protocol={"kind": "fedbuff", "buffer": 3})
    outcome = simulate(scenario | {"defense": ["test_asking"]}, restart_every=restart_every)
    assert outcome.bits == simulate(scenario).bits
    started = (outcome.updates.dispatched_round - 1).tolist()
    assert [version for versions, *_ in SEEN for version in versions] == started
    for _, models, (found, expected), moved, module in SEEN:
        for version, model in models.items():
            np.testing.assert_array_equal(model, outcome.versions[version])
        assert found == pytest.approx(expected.item(), rel=1e-5) and not module.training
        assert nn.utils.parameters_to_vector(module.parameters()).equal(moved)


def test_a_version_that_is_not_kept_is_refused():
    with pytest.raises(fedray.RunError, match=r"version 0 .* raise the stage's `keeps_versions`"):
        simulate(tiny(data=TRUSTED, defense=[{"kind": "test_asking", "back": 3}]))


def test_defense_gives_a_stage_the_same_without_a_run():
    model, rows = nn.Linear(2, 3), (torch.randn(5, 2), torch.arange(5) % 3)
    first = nn.utils.parameters_to_vector(model.parameters()).detach()
    defense = fedray.Defense([Asking()], model=model, trusted_rows=rows)
    for round_ in range(4):
        defense(torch.ones(2, 9), clients=[4, 9], staleness=[0, 2])
        versions, models, (found, expected), *_ = SEEN[-1]
        assert versions == [round_, max(0, round_ - 2)] and found == pytest.approx(expected.item())
        for version, vector in models.items():
            torch.testing.assert_close(vector, first + version)
    assert nn.utils.parameters_to_vector(model.parameters()).equal(first)


def test_defense_keeps_state_and_rounds_as_a_run_does():
    chain = ["foolsgold", {"kind": "noise", "to": "aggregate", "rounds": "3-"}]
    outcome, defense = simulate(tiny(defense=chain, seed=5)), fedray.Defense(chain, seed=5)
    for round_, updates in outcome.updates.groupby("round"):
        found = defense(np.stack(outcome.uploads(round_)), clients=updates.client.tolist())
        assert found.accepted.tolist() == updates.accepted.tolist()
        step = outcome.versions[round_] - outcome.versions[round_ - 1]
        np.testing.assert_allclose(found.aggregate, step, atol=1e-7)


def test_defense_loads_a_plugin_and_survives_a_round_without_an_aggregate():
    plugged("0.5")
    defense = fedray.Defense(["staleness_bound", "shrink"], plugins=["p.py"])
    late = defense([[2.0]], staleness=[11])
    assert (
        late.skipped and late.aggregate.tolist() == [0] and late.rejected_by == ["staleness_bound"]
    )
    assert defense([[2.0]]).aggregate.tolist() == [1] and defense.round == 2


@pytest.mark.parametrize("known", [{"clients": [1]}, {"staleness": [-1, 0]}, {"clients": [0.5, 1]}])
def test_a_wrong_column_is_refused(known):
    with pytest.raises(fedray.InputError, match="one whole number from 0 for each of the 2 rows"):
        fedray.Defense([])(torch.ones(2, 3), **known)
