"""Compiles the dialect with Numba. It runs in a process of its own, so ranks never pay for importing Numba."""
