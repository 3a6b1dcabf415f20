"""Prints results: the columns of nccl-tests, then the algorithms side by side."""

from collections import defaultdict
from statistics import geometric_mean, mean

from ringcoll.bench.results import Result, Timing
from ringcoll.text.tables import microseconds, print_table
from ringcoll.text.units import format_size

_CASE = "{:>12} {:>12} {:>10} {:>6} {:>5}"
_WHOSE = ("on rank 0", "as the ranks' mean", "on the fastest rank", "on the slowest rank")
_TIMING = " {:>10} {:>7} {:>7} {:>6}"


def _timing_columns(timing: Timing | None) -> str:
    if timing is None:
        return _TIMING.format(*["N/A"] * 4)
    wrong = "N/A" if timing.wrong is None else timing.wrong
    return _TIMING.format(f"{timing.seconds * 1e6:.2f}", f"{timing.algbw:.2f}", f"{timing.busbw:.2f}", wrong)


def _headline(results: list[Result]) -> str | None:
    names = [result.algorithm for result in results]
    return "auto" if "auto" in names else next((name for name in names if name != "mpi"), None)


def print_totals(results: list[Result]) -> None:
    """The two lines that end the output of nccl-tests. Scripts expect each once, so the mean is of one algorithm."""
    name, wrong = _headline(results) or "mpi", sum(result.wrong for result in results)
    rates = [t.busbw for r in results if r.algorithm == name for t in (r.out_of_place, r.in_place) if t]
    print(f"#\n# The mean below is of {name}.")
    print(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
    print(f"# Avg bus bandwidth    : {mean(rates):g} \n#")


def print_columns(results: list[Result]) -> None:
    if results[0].emulated:
        scale = min(result.time_scale for result in results)
        print(f"# emulated: the clock runs at least {scale:,.0f} times slower; times are the fabric's own")
    for name in dict.fromkeys(result.algorithm for result in results):
        print(f"#\n# {'algorithm: ' + name:<47}{'out-of-place':^34}{'in-place':^34}".rstrip())
        for case, timing in (
            (("size", "count", "type", "redop", "root"), ("time", "algbw", "busbw", "#wrong")),
            (("(B)", "(elements)", "", "", ""), ("(us)", "(GB/s)", "(GB/s)", "")),
        ):
            print("#" + (_CASE.format(*case) + _TIMING.format(*timing) * 2)[1:].rstrip())
        for r in (result for result in results if result.algorithm == name):
            case_columns = _CASE.format(r.bytes, r.count, r.type, r.op or "none", -1 if r.root is None else r.root)
            print(case_columns + _timing_columns(r.out_of_place) + _timing_columns(r.in_place), flush=True)


def _time_cell(result: Result) -> str:
    predicted = f" ({microseconds(result.predicted_seconds or 0)})" if result.emulated else ""
    return microseconds(result.in_place.seconds) + predicted


def print_summary(results: list[Result], average: int) -> None:
    names = list(dict.fromkeys(result.algorithm for result in results))
    cases: dict[tuple[str, str | None, int | None, int], dict[str, Result]] = defaultdict(dict)
    for result in results:
        cases[result.type, result.op, result.root, result.bytes][result.algorithm] = result
    ours = _headline(results)
    headers = ["size", *names, *["auto ran"] * ("auto" in names)]
    compared = ours is not None and "mpi" in names
    several_kinds, several_roots = (len({case[part] for case in cases}) > 1 for part in (slice(2), slice(2, 3)))
    rows, ratios = [], {}
    for (element, op, root, size), row in cases.items():
        label = f"{element} {op or ''} " * several_kinds + f"root {root} " * several_roots + format_size(size)
        cells = [label, *(_time_cell(row[name]) if name in row else "-" for name in names)]
        cells += [row["auto"].ran] if "auto" in row else []
        if ours and "mpi" in row:
            ratios[label] = row["mpi"].in_place.seconds / row[ours].in_place.seconds
        rows.append(cells + [f"{ratios[label]:,.2f}x" if label in ratios else "-"] * compared)
    kind = "Emulated (and simulated)" if results[0].emulated else "Measured"
    print(f"\n{kind} microseconds a call, in place, {_WHOSE[average]}. Lower is better.\n")
    print_table(headers + [f"{ours} vs mpi"] * compared, rows)
    if ratios:
        losses = ", ".join(label for label, ratio in ratios.items() if ratio < 1)
        verdict = f"It is slower at {losses}." if losses else "It is faster at every size."
        speed = geometric_mean(ratios.values())
        print(
            f"\n{ours} runs at {speed:,.2f}x the speed of MPI's own {results[0].collective} (geometric mean). {verdict}"
        )


def print_verdict(results: list[Result]) -> None:
    wrong = sum(result.wrong for result in results)
    if results[0].in_place.wrong is None:
        print("\nResults were not checked.")
    else:
        print(f"\nWrong elements: {wrong} {'FAILED' if wrong else 'OK'}")
