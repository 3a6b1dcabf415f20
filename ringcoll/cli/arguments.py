"""Flags and value types that several commands share."""

import argparse
from collections.abc import Callable

from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.units import parse_size


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


positive = at_least(1)


def add_collective(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--collective", choices=list(COLLECTIVES), default="all_reduce")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON alone")
