"""Work is refused by the memory that this process may use, which can be less than the machine has."""

import subprocess
import sys
from pathlib import Path

import pytest

import ctgen
from ctgen.backend import room
from tests import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
GB = 10**9
VERSION_2 = {"memory.max": 3 * GB, "memory.stat": f"anon {2 * GB}\nfile {GB}"}
VERSION_1 = {"memory.limit_in_bytes": 3 * GB, "memory.stat": f"total_cache {GB}\ntotal_rss {2 * GB}"}


@pytest.mark.parametrize(
    "own, folder, files",
    [
        ("0::/", "", VERSION_2),  # a container
        ("0::/jobs/7/step", "jobs/7", VERSION_2),  # a cluster's job
        ("5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab", "memory", VERSION_1),
    ],
)
def test_a_search_too_large_for_its_container_is_refused(own, folder, files, monkeypatch):
    Path("groups/jobs/7/step").mkdir(parents=True)
    Path("groups/jobs/7/step/memory.max").write_text("max\n")
    Path("groups", folder).mkdir(exist_ok=True)
    for name, content in files.items():
        Path("groups", folder, name).write_text(f"{content}\n")
    Path("own").write_text(own + "\n")
    monkeypatch.setattr(room, "OWN_GROUPS", Path("own"))
    monkeypatch.setattr(room, "GROUPS", Path("groups"))
    with pytest.raises(ctgen.CtgenError, match="the search tree needs .* and 1.0 GB is free"):
        ctgen.generate(tiny.lm(), tiny.hashed, "a", None, ctgen.PPLMCTS(iterations=600_000))


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_search_too_large_for_its_process_is_refused(limit):
    program = f"""
import resource, psutil, ctgen
lm, guide, method = ctgen.ToyLM.reviews(), ctgen.toy_sentiment(), ctgen.PPLMCTS(iterations=1_500_000)
used = psutil.Process().memory_info()
resource.setrlimit(resource.{limit}, (used.{"vms" if limit == "RLIMIT_AS" else "data"} + 10**9, -1))
ctgen.generate(lm, guide, "the", "positive", method)
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "CtgenError: the search tree needs about" in done.stderr
