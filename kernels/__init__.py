"""The compiled code. Only `build.py`, in a process of its own, imports the parts that need Numba."""
