"""The functions that Python calls in place of mpi4py's methods."""
