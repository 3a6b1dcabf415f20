"""MPI's datatypes and operations, in ringcoll's terms."""

import numpy as np
from mpi4py import MPI

# Datatypes by NumPy's kind. Each one's size settles the rest, so aliases such as LONG and INT64_T map alike.
_DATATYPES = {
    "b": "C_BOOL CXX_BOOL",
    "i": "SIGNED_CHAR SHORT INT LONG LONG_LONG INT8_T INT16_T INT32_T INT64_T AINT OFFSET COUNT "
    "INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8",
    "u": "BYTE UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG "
    "UINT8_T UINT16_T UINT32_T UINT64_T",
    "f": "FLOAT16_T FLOAT DOUBLE REAL DOUBLE_PRECISION REAL4 REAL8",
    "c": "C_FLOAT_COMPLEX C_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX CXX_DOUBLE_COMPLEX "
    "COMPLEX DOUBLE_COMPLEX COMPLEX8 COMPLEX16",
}

# The kinds for which MPI defines each operation.
_KINDS = {
    "sum": "iufc", "prod": "iufc", "min": "iuf", "max": "iuf",
    "band": "iu", "bor": "iu", "bxor": "iu", "land": "biu", "lor": "biu",
}  # fmt: skip

DTYPES: dict[int, np.dtype] = {}  # by datatype's handle
OPERATIONS: dict[int, dict[np.dtype, str]] = {}  # by operation's handle, then by type


def learn() -> None:
    """Fill the tables. Only a running MPI says how large its datatypes are."""
    if OPERATIONS:
        return
    for kind, names in _DATATYPES.items():
        for name in names.split():
            if (datatype := getattr(MPI, name, None)) and datatype.size:
                DTYPES[datatype.handle] = np.dtype(f"{kind}{datatype.size}")
    OPERATIONS.update(
        {
            getattr(MPI, name.upper()).handle: {dtype: name for dtype in DTYPES.values() if dtype.kind in kinds}
            for name, kinds in _KINDS.items()
        }
    )
