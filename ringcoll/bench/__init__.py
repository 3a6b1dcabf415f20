"""The benchmark: `mpirun -n 16 python -m ringcoll.bench`."""
