"""The matrix of a round's uploads, which a run with a large model reuses in every round."""

import pytest
import torch
from support import attackers, simulate, tiny

from fedray.core.jobs import Job, Upload
from fedray.engine import update_buffer
from fedray.engine.update_buffer import UpdateBuffer
from fedray.extend import Stage


class Lagging(Stage):
    """Mixes in rows of the previous round, which it keeps without copying them."""

    kind: str = "test_lagging"

    def adjust(self, aggregate, updates, context):
        tensor, array = context.state.get("rows", (aggregate, aggregate.numpy()))
        context.state["rows"] = updates.rows[1], updates.rows.numpy()[2]
        return (aggregate + tensor + aggregate.new_tensor(array)) / 3


def test_uploads_come_in_any_order_and_follow_their_rows_when_the_buffer_grows():
    buffer = UpdateBuffer(rows=2, width=3)
    jobs = [Job(0, serial, client=0, number=serial, dispatched_round=1) for serial in range(6)]
    uploads = [Upload(job, torch.full([3], float(job.serial)), loss=0) for job in jobs]
    buffer.reserve(jobs[:2])
    buffer.add(uploads[:2])
    buffer.reserve(jobs[2:])
    buffer.add([uploads[5], uploads[3], uploads[2]])
    buffer.add([uploads[4]])
    assert buffer.uploads == uploads
    # An attack rewrites an upload in this way.
    buffer.uploads[0].values[:] = 9
    assert buffer.rows.tolist() == [[value] * 3 for value in (9, 1, 2, 3, 4, 5)]


@pytest.mark.parametrize("protocol", ["sync", "fedbuff"])
@pytest.mark.parametrize(
    "changes",
    [
        {"defense": ["test_lagging"]},
        {"defense": ["foolsgold"]},
        {"defense": ["centered_clipping"]},
        {"defense": ["krum"], "server": {"optimizer": "adam"}},
        {"defense": ["median"], "model": {"norm": "batch"}, "clients": {"count": 40}},
        {"attackers": attackers("alie", group={"knowledge": "omniscient"})},
        {"attackers": attackers("min_max")},
        {"exchange": "logits", "defense": ["krum"]},
    ],
    ids=range(8),
)
def test_reusing_the_matrix_changes_no_bits(changes, protocol, monkeypatch):
    scenario = tiny(protocol=protocol, evaluate={"every": 4}, **changes)
    fresh = simulate(scenario)
    monkeypatch.setattr(update_buffer, "REUSED_BYTES", 0)
    assert simulate(scenario).bits == fresh.bits
