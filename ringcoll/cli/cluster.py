"""`ringcoll cluster`."""

import argparse

from ringcoll.cluster.hostfile import rank_hosts, read_hostfile
from ringcoll.cluster.job import Job, run_job
from ringcoll.text.units import parse_rate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --hostfile FILE [--rate RATE] [--round-robin] -- COMMAND ..."
    parser.add_argument(
        "--hostfile", required=True, metavar="FILE", help="the hosts and their slots, in any MPI's or Slurm's form"
    )
    parser.add_argument("--rate", help="the limit of each host's interface, each way, as 400Mbit/s; default: none")
    parser.add_argument(
        "--round-robin", action="store_true", help="deal ranks to the hosts in turn; default: fill host after host"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what every rank runs")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ValueError("name what the ranks run, as in: ringcoll cluster --hostfile FILE -- python train.py")
    placement = rank_hosts(read_hostfile(options.hostfile), options.round_robin)
    return run_job(Job(placement, None if options.rate is None else parse_rate(options.rate), command))
