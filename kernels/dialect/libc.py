"""The C library: memory, time, threads and semaphores."""

from collections.abc import Callable

from ringcoll.kernels.dialect.builtins import on_stack
from ringcoll.kernels.dialect.functions import CHECKED, c_function, compiled, static
from ringcoll.kernels.dialect.machine import atomic_add, compare_and_swap, pause, quotient, remainder
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import NULL, Address, CInt, Embedded
from ringcoll.kernels.layouts.words import Holdings, Semaphore, Word

_CLOCK_REALTIME, _CLOCK_MONOTONIC, _SIG_SETMASK = 0, 1, 2
_NS_PER_SECOND = 10**9
_LOCK_SPINS = 100  # a lock is held briefly, unless its holder has lost its core

HOLDINGS = static(Holdings)


class _Timespec(Record):
    seconds: int
    nanoseconds: int


class _SignalSet(Record):
    """Room for a `sigset_t`, which has 128 bytes."""

    low: Embedded[Semaphore]
    high: Embedded[Semaphore]


# fmt: off
@c_function
def memcpy(target: Address, source: Address, size: int) -> Address: ...
@c_function
def memmove(target: Address, source: Address, size: int) -> Address: ...
@c_function
def calloc(count: int, size: int) -> Address: ...
@c_function
def malloc(size: int) -> Address: ...
@c_function
def free(memory: Address) -> None: ...
@c_function
def sched_yield() -> CInt: ...
@c_function
def clock_gettime(clock: CInt, time: _Timespec) -> CInt: ...
@c_function
def nanosleep(duration: _Timespec, left: _Timespec | None) -> CInt: ...
@c_function
def sem_post(semaphore: Semaphore) -> CInt: ...
@c_function
def sem_wait(semaphore: Semaphore) -> CInt: ...
@c_function
def sem_trywait(semaphore: Semaphore) -> CInt: ...
@c_function
def sem_timedwait(semaphore: Semaphore, deadline: _Timespec) -> CInt: ...
@c_function
def sigfillset(signals: _SignalSet) -> CInt: ...
@c_function
def pthread_sigmask(how: CInt, signals: _SignalSet, before: _SignalSet | None) -> CInt: ...
@c_function
def pthread_self() -> int: ...
@c_function
def pthread_create(thread: Word, options: Address, run: Callable[[Address], Address], argument: Address) -> CInt: ...
@c_function
def pthread_setname_np(thread: int, name: str) -> CInt: ...
@c_function
def pthread_join(thread: int, result: Address) -> CInt: ...
# fmt: on


@compiled
def allocate(size: int, zeroed: bool) -> Address:
    """Memory for `deallocate`, or null if there is none."""
    memory = calloc(1, max(size, 1)) if zeroed else malloc(max(size, 1))
    if CHECKED and memory:
        atomic_add(HOLDINGS.allocations, 1)
    return memory


@compiled
def deallocate(memory: Address) -> None:
    """Free what `allocate` gave. Null is passed over."""
    if memory:
        if CHECKED:
            atomic_add(HOLDINGS.allocations, -1)
        free(memory)


@compiled
def lock(word: Word) -> None:
    """Take a spin lock, which works between processes too."""
    spins = 0
    while not compare_and_swap(word, 0, 1):
        spins += 1
        if spins < _LOCK_SPINS:
            pause()
        else:
            sched_yield()


@compiled
def unlock(word: Word) -> None:
    assert word.value == 1
    word.value = 0


@compiled
def now_ns() -> int:
    """The clock of `time.monotonic_ns`."""
    time = on_stack(_Timespec)
    clock_gettime(_CLOCK_MONOTONIC, time)
    return time.seconds * _NS_PER_SECOND + time.nanoseconds


@compiled
def sleep_ns(duration: int) -> None:
    """Sleep for less than a second."""
    time = on_stack(_Timespec)
    time.nanoseconds = duration
    nanosleep(time, None)


@compiled
def wait_for(semaphore: Semaphore, duration_ns: int) -> bool:
    """Sleep until a semaphore is posted, or the time is up. Returns whether it was posted."""
    time = on_stack(_Timespec)
    clock_gettime(_CLOCK_REALTIME, time)
    end = time.nanoseconds + duration_ns
    time.seconds, time.nanoseconds = time.seconds + quotient(end, _NS_PER_SECOND), remainder(end, _NS_PER_SECOND)
    return sem_timedwait(semaphore, time) == 0


@compiled
def start_thread(thread: Word, name: str, run: Callable[[Address], Address], argument: Address) -> bool:
    """Start a thread that takes no signals, which are the program's. Returns whether the system had one."""
    everything, before = on_stack(_SignalSet), on_stack(_SignalSet)
    sigfillset(everything)
    pthread_sigmask(_SIG_SETMASK, everything, before)
    has_started = pthread_create(thread, NULL, run, argument) == 0
    pthread_sigmask(_SIG_SETMASK, before, None)
    if has_started:
        pthread_setname_np(thread.value, name)
    return has_started
