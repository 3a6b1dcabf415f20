"""An mpi4py communicator whose buffer collectives run on ringcoll.

All ranks must choose alike between ringcoll and MPI without talking. So the choice rests only on what
MPI requires to be equal on all of them: the collective, and a reduction's operation and datatype.
"""

from ringcoll.dropin.intracomm import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
