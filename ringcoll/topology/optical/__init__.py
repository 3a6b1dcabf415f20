"""Optical domains: K-hop rings, the racks that hold them, and the placement of jobs on both."""
