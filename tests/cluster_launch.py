"""Starts jobs on `ringcoll cluster` for the tests, each under a time limit."""

import shlex
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from launch import ROOT, TORCHRUN, finish, start

from ringcoll.cluster.job import isolation
from ringcoll.errors import RingcollError

HOSTFILES = ROOT / "hostfiles"


@cache
def _refusal():
    try:
        isolation()
    except RingcollError as error:
        if "refused" not in str(error):  # a missing tool fails the test
            raise
        return str(error)
    return None


def need_namespaces():
    if reason := _refusal():
        pytest.skip(reason)


def cluster_command(hostfile, *command, python=sys.executable, flags=()):
    need_namespaces()
    return [python, "-m", "ringcoll", "cluster", "--hostfile", hostfile, *flags, "--", *command]


def on_cluster(hostfile, *arguments, python=sys.executable, seconds=120, flags=(), **variables):
    """Run `python ARGUMENTS` on every slot. `hostfile` is a path or the file's text; `flags` go to `cluster`."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(hostfile, str) and not hostfile.endswith(".txt"):
            text, hostfile = hostfile, Path(folder, "hosts")
            hostfile.write_text(text)
        command = cluster_command(hostfile, python, *arguments, python=python, flags=flags)
        return finish(start(command, python, **variables), seconds)


def under_torchrun(*arguments, **variables):
    """torchrun starts two ranks on host a, and one on host b."""
    line = '--nnodes 2 --node-rank $PMI_RANK --nproc-per-node $((2 - PMI_RANK)) --master-addr a "$@"'
    script = f"import os, sys; os.execvp('sh', ['sh', '-c', {shlex.join(TORCHRUN) + ' ' + line!r}, *sys.argv])"
    return on_cluster("a:1\nb:1\n", "-c", script, *arguments, seconds=90, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **variables)
