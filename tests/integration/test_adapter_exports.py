"""Other libraries load what the LoRA exchange exports."""

import pytest
import transformers
from peft import PeftModel
from support import simulate
from support.exports import assert_same_logits, exported
from support.tiny_transformers import FAMILIES, text_scenario

from fedray.exchanges.lora import adapted_layers


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("aggregation", ["factors", "frozen_a", "exact"])
def test_a_lora_result_loads_with_peft(zoo, family, aggregation):
    exchange = {"kind": "lora", "rank": 2, "aggregation": aggregation}
    outcome = simulate(text_scenario(zoo, family, exchange=exchange))
    layers = adapted_layers(outcome.simulation.exchange.model).values()
    factors = sum(
        one.out_features + one.in_features * (aggregation != "frozen_a") for one in layers
    )
    assert outcome.rounds.bytes_up[0] == 3 * 4 * (2 * factors + 3 * 16 + 3 * (family == "bert"))
    exported(outcome)
    pad = transformers.AutoTokenizer.from_pretrained("adapter").pad_token_id
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        zoo / family, num_labels=3, pad_token_id=pad
    )
    assert_same_logits(outcome, PeftModel.from_pretrained(base, "adapter"))
