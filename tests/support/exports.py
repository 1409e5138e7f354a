"""Loading what the adapter exchanges export."""

from pathlib import Path

import torch


def exported(outcome):
    for name, content in outcome.simulation.exchange.exports().items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.tobytes())


def assert_same_logits(outcome, network):
    """`network` is called as transformers' users would, on the run's test rows."""
    server = outcome.simulation.exchange
    task, test = server.setup.task, server.setup.task.splits["test"]
    ids = torch.tensor(test.inputs).long()
    padded = ids.masked_fill(ids < 0, server.model.network.config.pad_token_id)
    with torch.no_grad():
        logits = network.eval()(input_ids=padded, attention_mask=(ids >= 0).long()).logits
    torch.testing.assert_close(
        logits, task.predict(server.current_model(), test), atol=2e-4, rtol=0
    )
