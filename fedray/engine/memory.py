"""A rough bound on the memory that a run needs. Activations are not counted."""

from fedray.config.setup import Setup
from fedray.engine.scheduler import COMPUTE_AHEAD_BYTES

PROCESS_BYTES = 300 * 2**20


def memory_needed(setup: Setup, actors: int) -> int:
    """Processes, the data twice, and the vectors that can be alive at once."""
    scenario, plan = setup.scenario, setup.plan
    protocol, upload = scenario.protocol, 4 * plan.payload.size
    data = sum(split.inputs.nbytes + split.labels.nbytes for split in setup.task.splits.values())
    versions = 1 if protocol.synchronous else protocol.at_once
    states = 4 * len(setup.population) if scenario.train.keep_optimizer else 0
    vectors = 2 * versions + 2 * protocol.updates_a_round + 3 + 6 * actors + states
    ahead = min(COMPUTE_AHEAD_BYTES, protocol.at_once * upload)
    frozen = 4 * plan.frozen_size * (2 * actors + 2)
    return (actors + 3) * PROCESS_BYTES + 2 * data + vectors * upload + ahead + frozen
