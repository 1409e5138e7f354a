"""A run contacts nothing outside the machine."""

import os
import re
import shutil
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("first", ["pass", "import ray"])
def test_a_default_run_binds_and_connects_to_loopback_only(first):
    script = f"{first}; import fedray; fedray.run({{'data': 'digits', 'rounds': 2}})"
    trace = ["strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "trace=bind,connect,sendto"]
    bare = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    subprocess.run([*trace, sys.executable, "-c", script], env=bare, check=True, timeout=300)

    pattern = r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"'
    calls = [line for line in Path("trace").read_text().splitlines() if re.search(pattern, line)]
    assert len(calls) > 10
    for call in calls:
        address = ip_address("".join(re.findall(pattern, call)[0]))
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, call
        assert "htons(53)" not in call
