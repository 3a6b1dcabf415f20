"""Each MPI's launch line for a cluster. Launchers know the hosts by address, so none mistakes one for itself."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from ringcoll.cluster.network import INTERFACE, SCRATCH, Host
from ringcoll.cluster.tools import INSTALL_MPI, call
from ringcoll.errors import RingcollError

# UCX and libfabric see one kernel, and would use its memory between hosts.
_TCP_ONLY = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": INTERFACE, "FI_PROVIDER": "tcp", "FI_TCP_IFACE": INTERFACE}
_BATCH_SYSTEMS = ("SLURM_", "PBS_", "LSB_", "PE_HOSTFILE")  # their allocation would replace the cluster's hosts

Launch = tuple[list[str], dict[str, str]]  # flags and variables


def launch_line(mpirun: str, hosts: Sequence[Host], placement: Sequence[str]) -> Launch:
    """The command up to the program's name, and its environment. `placement[r]` names rank r's host."""
    version = call(mpirun, "--version")
    dialect = next((dialect for mark, dialect in _DIALECTS.items() if mark in version), None)
    if dialect is None:
        raise RingcollError(f"{mpirun} is not from MPICH, Open MPI or Intel MPI; {INSTALL_MPI}")
    addresses = {host.name: host.address for host in hosts}
    flags, variables = dialect(_agent(hosts), [addresses[name] for name in placement])
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_BATCH_SYSTEMS)}
    return [mpirun, *flags, "-n", str(len(placement))], inherited | _TCP_ONLY | variables


def _write(name: str, lines: Iterable[str]) -> str:
    path = SCRATCH / name
    path.write_text("".join(f"{line}\n" for line in lines))
    path.chmod(0o700)
    return str(path)


def _agent(hosts: Sequence[Host]) -> str:
    """A stand-in for `ssh [FLAGS] ADDRESS COMMAND`."""
    cases = [f'{host.address}) shift; exec {shlex.join(host.enter)} /bin/sh -c "$*";;' for host in hosts]
    return _write("agent", ["#!/bin/sh", "for word; do case $word in", *cases, "esac; shift; done", "exit 255"])


def _mpich(agent: str, addresses: list[str]) -> Launch:
    slots = Counter(addresses)
    hostfile = _write("hostfile", (f"{address}:{count}" for address, count in slots.items()))
    nodes = ",".join(f"({list(slots).index(address)},1,1)" for address in addresses)
    flags = ["-launcher", "ssh", "-launcher-exec", agent, "-iface", INTERFACE, "-f", hostfile]
    # Without the variable, each host's proxy writes a file in /tmp, and leaves it there when a job fails.
    return [*flags, "-rankmap", f"(vector,{nodes})"], {"HWLOC_XMLFILE": os.environ.get("HWLOC_XMLFILE", "")}


def _intel(agent: str, addresses: list[str]) -> Launch:
    flags = ["-bootstrap", "ssh", "-bootstrap-exec", agent, "-iface", INTERFACE]
    variables = {"I_MPI_FABRICS": "shm:ofi", "I_MPI_PIN": "0", "I_MPI_HYDRA_BRANCH_COUNT": "0"}
    return [*flags, "-machinefile", _write("hostfile", addresses)], variables


def _open_mpi(agent: str, addresses: list[str]) -> Launch:
    flags = ["--allow-run-as-root", "--hostfile", _write("hostfile", addresses), "--map-by", "seq", "--bind-to", "none"]
    runtime = {"plm_rsh_agent": agent, "plm_rsh_no_tree_spawn": "1"}
    library = {"pml": "ob1", "btl_tcp_if_include": INTERFACE}
    if len(addresses) > len(os.sched_getaffinity(0)):  # each host believes that it has all the cores
        library["mpi_yield_when_idle"] = "1"
    for name, value in (runtime | library).items():
        flags += ["--mca", name, value]
    files = dict.fromkeys(("PRTE_MCA_prte_tmpdir_base", "OMPI_MCA_orte_tmpdir_base"), str(SCRATCH))
    return flags, files | {"PRTE_MCA_prte_keep_fqdn_hostnames": "1"}


_DIALECTS = {"Open MPI": _open_mpi, "Intel": _intel, "HYDRA": _mpich}
