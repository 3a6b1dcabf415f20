"""Does what the core cannot: makes the plan or the output that a suspended task needs, and looks into a stall."""

from ringcoll.errors import RingcollError
from ringcoll.kernels.core import resume, suspended
from ringcoll.kernels.dialect.builtins import call
from ringcoll.kernels.dialect.functions import with_gil
from ringcoll.kernels.dialect.libc import pthread_self
from ringcoll.kernels.dialect.machine import quotient
from ringcoll.kernels.dialect.types import NULL
from ringcoll.kernels.layouts.call import Need, Outcome, Task
from ringcoll.kernels.layouts.python import Client, Job, Makes
from ringcoll.kernels.python.arrays import make_output
from ringcoll.kernels.python.capi import PyBytes_AsString, PyBytes_FromStringAndSize, PyList_New, PyList_SetItem
from ringcoll.kernels.python.jobs import blocks_of, job_of, join_blocks
from ringcoll.kernels.python.outcomes import give_up
from ringcoll.kernels.python.plans import counted_plan, counts_plan
from ringcoll.kernels.python.signals import is_from_handler


@with_gil
def look(client: Client) -> None:
    """Let Python find out why the first task has stalled. The task goes on meanwhile, if another thread can run it."""
    before, client.state.queue.wants_look = client.looker, False
    if client.state.ended or before not in (0, pthread_self()):
        return
    client.looker = pthread_self()
    try:
        call(client.look)
    except RingcollError as verdict:
        client.verdict = verdict  # type: ignore[assignment]
        give_up(client, verdict)  # type: ignore[arg-type]
    finally:
        client.looker = before


@with_gil
def _make_room(job: Job) -> None:
    output = job.task.call.output
    if job.makes == Makes.ARRAY:
        make_output(job, quotient(output.size, job.source.unit_bytes))
    elif job.makes == Makes.BYTES:
        content = job.result = PyBytes_FromStringAndSize(NULL, output.size)
        output.address = PyBytes_AsString(content)
    else:
        contents = job.result = PyList_New(len(output.counts))
        for peer, count in enumerate(output.counts):
            content, block = PyBytes_FromStringAndSize(NULL, count), blocks_of(job.target)[peer]
            block.offset, block.inner = int(PyBytes_AsString(content)), None
            PyList_SetItem(contents, peer, content)
        join_blocks(job.target)
    job.task.has_room = True


@with_gil
def _find_plan(client: Client, task: Task) -> None:
    """Python may let other threads run, and one of those may end the communicator and so the task."""
    is_counted = task.need == Need.COUNTED_PLAN
    try:
        plan = counted_plan(client, job_of(task)) if is_counted else counts_plan(client)
    except (RingcollError, TypeError, ValueError) as refusal:  # which every rank meets alike
        if is_from_handler(refusal):  # type: ignore[arg-type]
            raise refusal
        if suspended(client.state) is task:
            job_of(task).error, task.outcome = refusal, Outcome.REFUSED  # type: ignore[assignment]
        return
    if suspended(client.state) is task and is_counted:
        task.counted_plan = task.call.plan.counted = plan
    elif suspended(client.state) is task:
        task.counts_plan = plan


@with_gil
def serve(client: Client, task: Task) -> None:
    """Meet a task's need, unless another thread is doing so."""
    need = task.need
    if client.server == pthread_self():
        raise RingcollError("a signal's handler made a collective call while another was being planned")
    if client.server:
        return
    client.server = pthread_self()
    try:
        if need == Need.ROOM:
            _make_room(job_of(task))
        elif need != Need.LOOK:
            _find_plan(client, task)
    finally:
        client.server = 0
    if suspended(client.state) is task:
        resume(client.state, task)
    if need == Need.LOOK:
        look(client)
