"""Where binary_exchange, on its own cabling, beats forwarding round the ring: python bench/binary_exchange.py [PLOT]"""

import sys
from pathlib import Path

from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.draw.plots import Curve, Panel, save_bandwidth_plot
from ringcoll.simulate import Simulator
from ringcoll.text.tables import microseconds, print_table
from ringcoll.text.units import format_size
from ringcoll.topology.loading import load_topology

SIZES = [1 << power for power in range(14, 31, 2)]
FORWARDING = ("ring", "direct")  # one way round, and the shorter way round


def main() -> None:
    panels = []
    for shape in ("8x2", "16x4"):
        times = {}
        for name in ("binary_exchange", *FORWARDING):
            topology = load_topology(f"khop:{shape}" + ("" if name in FORWARDING else ",cabling=binary"))
            simulator = Simulator(schedule_for(name, "all_to_all", topology), topology)
            times[name] = {size: simulator.predict(size).seconds for size in SIZES}
        rows = [
            (
                format_size(size),
                *(microseconds(seconds[size]) for seconds in times.values()),
                *(f"{times[name][size] / times['binary_exchange'][size]:.2f}x" for name in FORWARDING),
            )
            for size in SIZES
        ]
        print(f"\nSimulated all_to_all on khop:{shape}, in microseconds. Above 1x, binary_exchange wins.\n")
        print_table(("buffer", *times, *(f"vs {name}" for name in FORWARDING)), rows)
        panels.append(Panel(f"all_to_all on khop:{shape}", [Curve(*item) for item in times.items()]))
    if sys.argv[1:]:
        save_bandwidth_plot(Path(sys.argv[1]), "Simulated", panels)


if __name__ == "__main__":
    main()
