"""`pipe write --ray`."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import HOLD_OUT

WRITE = ("write", "--to", "parquet", "--shard-size", "2kB", "--output")


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_the_same_bytes(project):
    project.spec(project.photos(12), "decode", "shuffle", split=HOLD_OUT)
    # A FIFO has no size, so the shards are cut as before only if this file is empty.
    project.write("photos/a/0.png", b"")
    project.pipe(*WRITE, "here")
    script = Path(__file__).with_name("ray_cluster.py")
    subprocess.run([sys.executable, script, "photos/a/0.png", *WRITE, "there"], check=True, timeout=120)
    here, there = (
        [it.read_bytes() for it in sorted(project.root.glob(f"{folder}/*.parquet"))] for folder in ("here", "there")
    )
    assert len(here) > 2 and there == here


def test_it_starts_no_cluster_of_its_own(project):
    project.spec(project.photos(2))
    assert "the address of a running cluster" in project.refusal(*WRITE, "out", "--ray", "local")
