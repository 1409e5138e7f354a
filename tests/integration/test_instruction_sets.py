"""The batched trainer on another instruction set."""

import os
import subprocess
import sys

from support import ROOT


def test_a_jobs_bits_do_not_depend_on_its_stack_with_avx2():
    forced = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    test = "tests/unit/training/test_trainers.py::test_a_jobs_bits_do_not_depend_on_its_stack"
    environment = os.environ | forced | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", test], env=environment, cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()
