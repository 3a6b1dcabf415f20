"""From a schedule to its ranks' step tables. Importing this neither starts MPI nor loads Numba."""
