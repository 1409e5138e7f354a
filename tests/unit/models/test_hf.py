import pytest
import transformers
from support import simulate
from support.tiny_transformers import text_scenario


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
