import json

import pytest
from launch import ROOT, mpirun, succeeded

SCRIPT = """
import time, numpy as np, ringcoll
comm = ringcoll.Communicator()
for _ in range(2):
    time.sleep(0.05 * (comm.rank == 1))
    comm.all_reduce(np.ones(9), algorithm="ring")
try:
    comm.all_reduce(np.ones(comm.rank))
except ringcoll.MismatchError:
    pass
"""


@pytest.mark.alone
def test_the_trace_has_every_ranks_calls_steps_and_waits(tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("an earlier job's trace " * 100_000)
    succeeded(mpirun(3, "-c", SCRIPT, RINGCOLL_TRACE=path))
    events = json.loads(path.read_text())["traceEvents"]
    for rank in range(3):
        own = {
            kind: [e for e in events if (e["pid"], e.get("cat")) == (rank, kind)] for kind in ("call", "step", "wait")
        }
        first, second, failed = own["call"]
        assert (first["args"]["call"], second["args"]["algorithm"], second["name"]) == (1, "ring", "all_reduce")
        assert failed["args"]["error"].startswith("MismatchError")
        inside = [step for step in own["step"] if second["ts"] <= step["ts"] <= second["ts"] + second["dur"]]
        assert [step["name"] for step in inside] == [f"step {number}" for number in range(6)]
        assert inside[0]["args"]["targets"] == [(rank + 1) % 3]
        assert rank != 2 or "wait for rank 1" in [wait["name"] for wait in own["wait"]]


@pytest.mark.alone
def test_a_short_soak():
    out = succeeded(mpirun(3, ROOT / "bench" / "soak.py", "--calls", "8000"))
    assert "0 wrong elements" in out
