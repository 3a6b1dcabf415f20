"""Fabric designs. Each says how many GPUs can join a tensor-parallel group, in every period of a timeline."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ringcoll.faults.timeline import Cluster, Timeline, run_starts

FORMS = "khop:k=3, big-switch, switch:72 or blocks:32"


class Design(NamedTuple):
    name: str
    usable: Callable[[Cluster, Timeline], np.ndarray]


def parse_design(text: str) -> Design:
    name = "".join(text.lower().split())
    if name == "big-switch":
        return Design(name, _big_switch)
    if match := re.fullmatch(r"(khop:k=|switch:|blocks:)([1-9][0-9]{0,8})", name):
        rule = {"khop:k=": _khop, "switch:": _switch, "blocks:": _blocks}[match[1]]
        return Design(name, partial(rule, int(match[2])))
    raise ValueError(f"{text!r} is not a design; write it like {FORMS}, with a number from 1 to 999999999")


def _big_switch(cluster: Cluster, timeline: Timeline) -> np.ndarray:
    """Any healthy GPUs form a group."""
    return (cluster.gpus - timeline.dead * cluster.gpus_per_node) // cluster.tp * cluster.tp


def _switch(size: int, cluster: Cluster, timeline: Timeline) -> np.ndarray:
    """A group stays within one switch of `size` GPUs. The last switch takes what is left."""
    tp = cluster.tp
    period, domain, dead_gpus = _damage(size, cluster, timeline)
    gpus = np.minimum(size, cluster.gpus - domain * size)
    groups = cluster.gpus // size * (size // tp) + cluster.gpus % size // tp
    return (groups - timeline.total(period, gpus // tp - (gpus - dead_gpus) // tp)) * tp


def _blocks(size: int, cluster: Cluster, timeline: Timeline) -> np.ndarray:
    """A block of `size` GPUs is lost with any of them. Groups are cut from the whole blocks, which can be joined."""
    period, domain, _ = _damage(size, cluster, timeline)
    blocks = cluster.gpus // size
    return (blocks - timeline.total(period, domain < blocks)) * size // cluster.tp * cluster.tp


def _damage(size: int, cluster: Cluster, timeline: Timeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Period, domain and dead GPUs, for each domain of `size` GPUs that has any. A node may straddle two."""
    width = cluster.gpus_per_node
    if size < width:
        raise ValueError(f"a switch or block of {size} GPUs is smaller than a node; give it at least {width}")
    keys = timeline.period * cluster.nodes + timeline.node * width // size
    gpus = np.minimum(width, size - timeline.node * width % size)
    if size % width:
        keys = np.column_stack([keys, keys + (gpus < width)]).ravel()
        gpus = np.column_stack([gpus, width - gpus]).ravel()
    starts = run_starts(keys)
    period, domain = np.divmod(keys[starts], cluster.nodes)
    return period, domain, np.add.reduceat(gpus, starts)


def _khop(k: int, cluster: Cluster, timeline: Timeline) -> np.ndarray:
    """The nodes form a circle, which a gap of `k` or more dead nodes cuts. A group stays within one stretch."""
    healthy = cluster.nodes - timeline.dead
    # The dead nodes of one gap have the same number of healthy nodes before them, counted round the circle.
    dead_before = np.arange(len(timeline.node)) - (timeline.dead.cumsum() - timeline.dead)[timeline.period]
    healthy_before = (timeline.node - dead_before) % np.maximum(healthy, 1)[timeline.period]
    gaps, widths = np.unique(timeline.period * cluster.nodes + healthy_before, return_counts=True)
    period, cut = np.divmod(gaps[widths >= k], cluster.nodes)
    first = run_starts(period)
    stretch = cut - np.roll(cut, 1)
    stretch[first] = cut[first] + healthy[period[first]] - np.maximum.reduceat(cut, first)
    groups = _rings(healthy, cluster)
    groups[period] = 0
    return (groups + timeline.total(period, _rings(stretch, cluster))) * cluster.tp


def _rings(nodes: np.ndarray, cluster: Cluster) -> np.ndarray:
    """Groups in a stretch of healthy nodes. A group lies within one node, or takes whole nodes."""
    if cluster.tp <= cluster.gpus_per_node:
        return nodes * (cluster.gpus_per_node // cluster.tp)
    return nodes // -(-cluster.tp // cluster.gpus_per_node)
