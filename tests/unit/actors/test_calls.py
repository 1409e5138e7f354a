"""How many jobs go into one call."""

from fedray.actors.calls import CallSizer
from fedray.core.jobs import Job


def jobs(*rows):
    return [Job(0, serial, 0, 0, 1, rows=count) for serial, count in enumerate(rows)]


def test_long_jobs_go_one_by_one_and_short_ones_together():
    sizer = CallSizer()
    assert sizer.count(jobs(10, 10, 10), urgent=False, actors=2) == 1
    sizer.observe(jobs(100), seconds=0.03)
    # Seven jobs of 3 ms pay for a call.
    assert sizer.count(jobs(*[10] * 40), urgent=False, actors=2) == 7
    assert sizer.count(jobs(*[10] * 6), urgent=False, actors=2) == 0
    assert sizer.count(jobs(*[10] * 6), urgent=True, actors=2) == 3
    assert sizer.count(jobs(500, 10, 10), urgent=True, actors=2) == 1


def test_a_stack_is_split_only_where_that_is_faster():
    on_cpu, on_gpu = CallSizer(stack=128), CallSizer(stack=100, splits=False)
    assert on_cpu.count(jobs(*[64] * 100), urgent=True, actors=2) == 50
    assert on_cpu.count(jobs(90, 30, 30, 30), urgent=True, actors=2) == 1
    assert on_gpu.count(jobs(*[64] * 130), urgent=True, actors=8) == 100
    assert on_gpu.count(jobs(*[64] * 30), urgent=True, actors=8) == 30
    assert on_gpu.count(jobs(*[64] * 30), urgent=False, actors=8) == 0
