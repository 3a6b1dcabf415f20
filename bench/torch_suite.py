"""Runs PyTorch's own `DistributedTest` cases on Gloo and on ringcoll. Each that Gloo passes should pass on both.

    pip install expecttest
    python bench/torch_suite.py --ranks 3

The cases come with PyTorch. They are told that their backend is Gloo, so that they skip nothing that it runs, and
`init_process_group` then gives them ringcoll. Each has ranks of its own, forked from this process.
"""

import argparse
import os
import re
import signal
import sys
import tempfile
import time
import traceback
import unittest
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist

import ringcoll.torch  # noqa: F401

SKIPPED = 70  # PyTorch's exit codes for a skip start here


def load_cases(ranks: int) -> Any:
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

    return type("Cases", (TestDistBackend, DistributedTest._DistTestBase), {})


def be_rank(cases: Any, name: str, backend: str, rank: int, folder: str) -> NoReturn:
    usual, status = dist.init_process_group, 0

    def start(*_: Any, **options: Any) -> None:
        usual(**options | {"backend": backend})

    dist.init_process_group = start
    with open(Path(folder, f"{rank}.log"), "w") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
    try:
        case = cases(name)
        case.rank, case.file_name = rank, f"{folder}/store"
        start(init_method=case.init_method, world_size=int(case.world_size), rank=rank, timeout=timedelta(seconds=20))
        case._barrier()
        torch.manual_seed(0)
        getattr(cases, name)(case)
        case._barrier()
        dist.destroy_process_group()
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else 1
    except unittest.SkipTest:
        status = SKIPPED
    except BaseException:
        status = 1
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(status)


def outcome(cases: Any, name: str, backend: str, ranks: int, seconds: float) -> tuple[bool, str]:
    """Whether every rank passed, and what the first that did not has printed."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMP_DIR"] = folder
        for part in ("barrier", "test_dir"):
            Path(folder, part).mkdir()
        running = {os.fork() or be_rank(cases, name, backend, rank, folder): rank for rank in range(ranks)}
        failed, deadline = None, time.monotonic() + seconds
        while running and failed is None and time.monotonic() < deadline:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid:
                rank = running.pop(pid)
                failed = rank if status else None
            else:
                time.sleep(0.01)
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return not running and failed is None, Path(folder, f"{failed or 0}.log").read_text(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--seconds", type=float, default=90, help="the time limit of each")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cases, passed, lost = load_cases(options.ranks), 0, []
    for name in sorted(name for name in dir(cases) if name.startswith("test_") and re.search(options.only, name)):
        if getattr(getattr(cases, name), "__unittest_skip__", False):
            continue
        is_right, log = outcome(cases, name, "gloo", options.ranks, options.seconds)
        if is_right and "Skipping" not in log:
            passed += 1
            is_right, log = outcome(cases, name, "ringcoll", options.ranks, options.seconds)
            if not is_right:
                lost.append(name)
                print(f"lost: {name}\n{log[-900:]}", flush=True)
    print(f"Gloo passes {passed} cases on {options.ranks} ranks, and ringcoll {passed - len(lost)} of those")
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
