"""The smallest records, which the dialect itself needs."""

from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Atomic, Embedded

CACHE_LINE_BYTES = 64


class Word(Record):
    """A number that several threads or processes change: a counter, or a spin lock that is zero when it is free."""

    value: Atomic = 0


class _FourWords(Record):
    a: int
    b: int
    c: int
    d: int


class Semaphore(Record):
    """Room for any `sem_t`."""

    low: Embedded[_FourWords]
    high: Embedded[_FourWords]


class Holdings(Record):
    """What the compiled code holds. Only the checked build counts it, so that tests can find leaks."""

    references: Embedded[Word]  # in `Owned` fields, and exported buffers
    allocations: Embedded[Word]
