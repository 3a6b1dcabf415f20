"""`ringcoll cluster`."""

import argparse

from ringcoll.cli.arguments import add_hostfile, hosts_of
from ringcoll.cluster.job import Job, run_job
from ringcoll.text.units import parse_rate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --hostfile FILE [--rate RATE] [--launcher NAME] [--round-robin] -- COMMAND ..."
    add_hostfile(parser, required=True)
    parser.add_argument("--rate", help="the limit of each host's interface, each way, as 400Mbit/s; default: none")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what every rank runs")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ValueError("name what the ranks run, as in: ringcoll cluster --hostfile FILE -- python train.py")
    return run_job(Job(hosts_of(options), None if options.rate is None else parse_rate(options.rate), command))
