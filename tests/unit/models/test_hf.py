"""Pretrained models: loading runs no foreign code; padding; precision."""

from itertools import accumulate, combinations, pairwise
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import in_process, set_up, simulate
from support.tiny_transformers import FAMILIES, text_scenario

import fedray
from fedray.config.reading import bundled
from fedray.models.transformer import group_sizes


def test_a_models_own_code_is_not_run_unless_asked(zoo):
    Path("custom").mkdir()
    Path("custom/config.json").write_text(
        '{"model_type": "odd", "auto_map": {"AutoConfig": "c.C"}}'
    )
    Path("custom/c.py").write_text("open('ran', 'w')")
    save_file({}, "custom/model.safetensors")
    with pytest.raises(fedray.InputError, match="trust_remote_code"):
        set_up(text_scenario(zoo, model={"name": "custom"}))
    assert not Path("ran").exists()


@pytest.mark.parametrize("exchange", ["deltas", {"kind": "offsite", "distil_epochs": 1}], ids=str)
def test_no_model_is_loaded_with_kernels_from_the_hub(zoo, exchange, monkeypatch):
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *__: asked.append(use)
    )
    transformers.AutoModel.from_pretrained(zoo / "gpt2")
    assert asked.pop(), "transformers no longer asks for kernels by default"
    scenario = text_scenario(zoo, exchange=exchange, rounds=1)
    simulate(scenario, "data.public_fraction=0.1")
    assert asked and not any(asked)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8).map(sorted), st.integers(0, 60))
def test_rows_are_grouped_with_the_least_padding(lengths, overhead):
    def cost(ends):
        return sum(overhead + (b - a) * lengths[b - 1] for a, b in pairwise([0, *ends]))

    count = len(lengths)
    cuts = (own for size in range(count) for own in combinations(range(1, count), size))
    ends = list(accumulate(group_sizes(lengths, overhead)))
    assert ends[-1] == count and cost(ends) == min(cost([*own, count]) for own in cuts)


@pytest.mark.parametrize("family", FAMILIES)
def test_grouped_rows_get_the_logits_of_one_padded_batch(zoo, family):
    setup = set_up(text_scenario(zoo, family))
    model = setup.scenario.exchange.initial_model(setup).eval()
    ids = torch.randint(5, 12, (60, 12), generator=torch.Generator().manual_seed(0))
    ids[torch.arange(12) >= torch.tensor([12, 2, 3, 2] * 15)[:, None]] = -1
    passes = []
    model.network.register_forward_hook(lambda *_: passes.append(1))
    found = model(ids)
    assert len(passes) > 1
    torch.testing.assert_close(found, model.network(**model.encode(ids)).logits)


@pytest.mark.parametrize(("fast", "picked"), [(True, "bfloat16"), (False, "float32")])
def test_auto_precision_follows_the_device_and_is_stored(zoo, fast, picked, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": fast})
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    run = in_process.run(text_scenario(zoo, model={"precision": "auto"}, rounds=1), "auto")
    assert f"precision: {picked}" in (run.path / "scenario.yaml").read_text()
    same = in_process.run(text_scenario(zoo, model={"precision": picked}, rounds=1), "named")
    assert run.summary["model_sha256"] == same.summary["model_sha256"]


def test_no_bundled_scenario_insists_on_bfloat16():
    assert not [name for name, path in bundled().items() if "bfloat16" in path.read_text()]
