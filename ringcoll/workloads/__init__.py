"""Workloads: collectives on groups of ranks, with computing and dependencies, that share a fabric."""
