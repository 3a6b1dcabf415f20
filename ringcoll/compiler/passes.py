"""Runs the compiler's passes in order."""

from collections.abc import Sequence

from ringcoll.compiler.direct import direct_table
from ringcoll.compiler.host import HostLayout
from ringcoll.compiler.lowering import Crossing, lower
from ringcoll.compiler.signals import with_agreement
from ringcoll.compiler.staging import Staging
from ringcoll.compiler.table import DirectTable, StepTable
from ringcoll.schedule import Schedule
from ringcoll.schedule.model import bulk_allocation
from ringcoll.schedule.verify import prove


def compile_schedule(
    schedule: Schedule,
    hosts: Sequence[int],
    ranks: Sequence[int],
    *,
    widens: bool = False,
    signals: bool = True,
    signals_in_rounds: bool = False,
    in_rank_order: bool = False,
    crossing: Crossing | None = None,
    apart: Sequence[int] = (),
) -> list[StepTable]:
    """Prove the whole schedule, and lower the parts of these ranks of one host. `hosts[r]` numbers rank r's memory.

    Without `signals`, a broadcast's receivers do not wait to hear from each other. What goes between ranks that
    differ in `apart` is compressed.
    """
    with bulk_allocation():
        proof = prove(with_agreement(schedule, hosts, signals_in_rounds) if signals else schedule, in_rank_order)
        host = HostLayout(Staging(proof, hosts, widens, crossing is not None, apart), hosts[ranks[0]])
        return [lower(host, rank, crossing) for rank in ranks]


def compile_direct(schedule: Schedule) -> DirectTable | None:
    """Prove the whole schedule, and list its messages if they can carry their own lengths."""
    with bulk_allocation():
        return direct_table(prove(schedule))
