"""`ringcoll cluster`."""

import argparse

from ringcoll.cli.arguments import add_hostfile, hosts_of
from ringcoll.cluster.job import Job, run_job
from ringcoll.text.units import parse_rate, parse_time


def percentage(text: str) -> float:
    return float(text.strip().removesuffix("%")) / 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --hostfile FILE [OPTION ...] -- COMMAND ..."
    add_hostfile(parser, required=True)
    parser.add_argument("--rate", help="the limit of each host's interface, each way, as 400Mbit/s; default: none")
    parser.add_argument("--latency", metavar="TIME", help="of a packet from one host to another, as 100us")
    parser.add_argument("--loss", type=percentage, default=0.0, metavar="PERCENT", help="of the packets, as 0.5%%")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what every rank runs")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ValueError("name what the ranks run, as in: ringcoll cluster --hostfile FILE -- python train.py")
    rate = None if options.rate is None else parse_rate(options.rate)
    latency = 0.0 if options.latency is None else parse_time(options.latency)
    return run_job(Job(hosts_of(options), rate, command, latency, options.loss))
