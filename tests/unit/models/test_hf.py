"""Loading a pretrained model runs no foreign code."""

from pathlib import Path

import pytest
import transformers
from safetensors.numpy import save_file
from support import set_up, simulate
from support.tiny_transformers import text_scenario

import fedray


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
