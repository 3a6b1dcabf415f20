"""Runs the benchmark. Exit status: 0 fine, 1 a wrong element or a failed call, 2 bad input."""

import argparse
import math
import sys
from collections.abc import Iterator
from itertools import count

from ringcoll.errors import RingcollError, ScheduleError, TopologyError, notice

try:
    from ringcoll.runtime.team.mpi import MPI
except RingcollError as error:
    notice(str(error))
    sys.exit(2)

from ringcoll.algorithms.catalogue import Choice, applicable, require, schedule_for
from ringcoll.api.settings import DEFAULT_TIMEOUT
from ringcoll.bench import report
from ringcoll.bench.buffers import Buffers, mpi_can_run
from ringcoll.bench.curves import save_plot
from ringcoll.bench.fabrics import print_fabrics, run_fabrics
from ringcoll.bench.measure import Effort, check_memory, everyones, failing_together, measure, shape_of
from ringcoll.bench.options import EVERY_ROOT, check_devices, kinds_of, make_parser, sizes_of
from ringcoll.bench.results import Result, write_json
from ringcoll.cli.arguments import call_of, refuse_beside_workload, resolve_algorithms
from ringcoll.communicator import Communicator
from ringcoll.draw.plots import check_plot_path
from ringcoll.runtime.team.members import describe_self
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.schedule.repertoire import Repertoire
from ringcoll.text.textfiles import require_writable
from ringcoll.text.units import format_size

_SHOWN = ("ring", "ibing", "dual_ring", "tree", "hierarchical")
_FIRST = MPI.COMM_WORLD.rank == 0


def _algorithms(options: argparse.Namespace, named: dict[str, Choice], comm: Communicator) -> dict[str, Choice]:
    if not named:
        possible = applicable(options.collective, comm.topology)
        names = [*(name for name in _SHOWN if name in possible), "auto", *["mpi"] * (not options.emulate)]
        return {name: name for name in names}
    if options.emulate and "mpi" in named:
        raise ValueError("MPI's own collective cannot run on emulated links; leave out mpi or --emulate")
    for algorithm in named.values():
        if isinstance(algorithm, Repertoire):
            algorithm.fitting(options.collective, comm.size, options.root)
        elif not isinstance(algorithm, str):
            schedule_for(algorithm, options.collective, comm.topology, options.root)
        elif algorithm not in ("auto", "mpi"):
            require(algorithm, options.collective, comm.topology)
    return named


def _cycles(options: argparse.Namespace, comm: Communicator) -> Iterator[list[Result]]:
    with failing_together():
        every_root, options.root = options.root == EVERY_ROOT, None if options.root == EVERY_ROOT else options.root
        named = {} if options.algorithm is None else resolve_algorithms(options)
    options.collective, options.root = call_of(options, named.values(), comm.size)
    roots = range(comm.size) if every_root and COLLECTIVES[options.collective].rooted else [options.root]
    algorithms, sizes = _algorithms(options, named, comm), sizes_of(options)
    cases = [(element, op, root, size) for element, op in kinds_of(options) for root in roots for size in sizes]
    check_memory(sizes[-1])
    for _ in range(options.run_cycles) if options.run_cycles else count():
        yield _sweep(options, comm, algorithms, cases)


def _sweep(
    options: argparse.Namespace,
    comm: Communicator,
    algorithms: dict[str, Choice],
    cases: list[tuple[str, str, int, int]],
) -> list[Result]:
    calls = options.iters and options.iters * options.agg_iters
    effort = Effort(calls, options.warmup_iters, options.check, blocking=options.blocking, average=options.average)
    results: list[Result] = []
    measured = set()
    for index, (element, op, root, size) in enumerate(cases, 1):
        work = Buffers(comm, options.collective, size, element, op, root, options.compress)
        runnable = {
            name: algorithm
            for name, algorithm in algorithms.items()
            if name != "mpi" or mpi_can_run(options.collective, element, op)
        }
        if (element, op, root, work.bytes) not in measured:  # small sizes can round to the same count
            measured.add((element, op, root, work.bytes))
            if _FIRST:
                notice(f"[{index}/{len(cases)}] {options.collective} of {format_size(work.bytes)} of {element}")
            results += measure(work, runnable, effort)
    if not results:
        raise ValueError("MPI has no such type or operation; add one of ringcoll's algorithms")
    return results


def _run_workload(options: argparse.Namespace, library: str) -> int:
    from ringcoll.bench.workloads import run_workload
    from ringcoll.workloads.reports import print_timeline, write_trace

    if not (options.emulate and options.topology):
        raise ValueError("a workload runs on emulated links; add --topology SPEC and --emulate")
    emulated, simulated, scale, wrong = run_workload(options.workload, options.topology)
    if _FIRST:
        print(f"# ringcoll {options.workload}: {MPI.COMM_WORLD.size} ranks on {options.topology}, with {library}")
        print(f"# emulated: the clock runs {scale:,.0f} times slower; times are the fabric's own\n")
        print_timeline({"emulated": emulated, "simulated": simulated})
        print(f"\nWrong elements: {wrong} {'FAILED' if wrong else 'OK'}")
        if options.trace:
            write_trace(options.trace, {"emulated": emulated, "simulated": simulated})
        if options.json:
            figures = {"predicted_seconds": simulated.seconds, "wrong": wrong, "emulated": True, "time_scale": scale}
            write_json(options.json, [], MPI.COMM_WORLD.size, library, emulated.document() | figures)
    return 1 if wrong else 0


def _run(options: argparse.Namespace) -> int:
    with failing_together():
        if _FIRST and options.json:
            require_writable(options.json)
        if _FIRST and options.plot:
            check_plot_path(options.plot)
        if _FIRST and options.trace:
            require_writable(options.trace)
    refuse_beside_workload(options, "collective", "root", "algorithm", "minbytes", "maxbytes", "compress", "plot")
    if (ignored := check_devices(options, MPI.COMM_WORLD.size)) and _FIRST:
        notice(f"these flags of nccl-tests have no effect here: {' '.join(ignored)}")
    by_default = vars(options) | {"json": None, "plot": None} == vars(make_parser().parse_args([]))
    name, version = MPI.get_vendor()
    library = f"{name} {'.'.join(map(str, version))}"
    if options.workload:
        return _run_workload(options, library)
    timeout = DEFAULT_TIMEOUT if options.timeout is None else options.timeout or math.inf
    results: list[Result] = []
    with Communicator(topology=options.topology, emulate=options.emulate, timeout=timeout) as comm:
        shape, hosts = shape_of(comm), len(set(everyones(describe_self().host)))
        for cycle in _cycles(options, comm):
            if _FIRST and not results:
                print(f"# ringcoll {options.collective}: {comm.size} ranks on {hosts} host(s), with {library}")
                print(f"# topology {comm.topology.spec}; {shape.crowding:.3g} rank(s) a core")
                for compress in {result.compress for result in cycle} - {"none"}:
                    print(f"# ringcoll's sums are compressed to {compress}, and checked against the error's bound")
            if _FIRST:
                report.print_columns(cycle)
            results += cycle
    emulated = run_fabrics(comm.rank, comm.size) if by_default and shape.hosts == 1 else []
    if _FIRST:
        report.print_totals(results)
        report.print_summary(results, options.average)
        if shape.crowding > 1 and any(result.algorithm == "mpi" for result in results):
            print("Ranks outnumber cores here, so this mostly compares how the two share cores while they wait.")
        if emulated:
            print_fabrics(emulated)
        report.print_verdict(results + emulated)
        if options.json:
            write_json(options.json, results + emulated, comm.size, library)
        if options.plot:
            save_plot(options.plot, results, comm.topology)
    return 1 if any(result.wrong for result in results + emulated) else 0


def main() -> int:
    parser = make_parser()
    try:
        options = parser.parse_args()
        if not options.help:
            return _run(options)
        if _FIRST:
            parser.print_help()
        return 0
    except (ValueError, TopologyError, ScheduleError) as error:
        if _FIRST:
            notice(str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
