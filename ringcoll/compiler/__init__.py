"""From a schedule to one rank's step table. Importing this neither starts MPI nor loads Numba."""

from collections.abc import Sequence

from ringcoll.compiler.direct import DirectTable, direct_table
from ringcoll.compiler.lowering import Crossing, lower
from ringcoll.compiler.signals import with_agreement
from ringcoll.compiler.staging import Staging
from ringcoll.compiler.table import StepTable
from ringcoll.schedule import Schedule
from ringcoll.schedule.model import bulk_allocation
from ringcoll.schedule.verify import prove


def compile_schedule(
    schedule: Schedule,
    hosts: Sequence[int],
    rank: int,
    *,
    widens: bool = False,
    signals: bool = True,
    crossing: Crossing | None = None,
) -> StepTable:
    """Prove the whole schedule, and lower one rank's part. `hosts[r]` numbers the memory that rank r shares.

    Without `signals`, a broadcast's receivers do not wait to hear from each other.
    """
    with bulk_allocation():
        proof = prove(with_agreement(schedule, hosts) if signals else schedule)
        return lower(Staging(proof, hosts, widens, paced=crossing is not None), rank, crossing)


def compile_direct(schedule: Schedule) -> DirectTable | None:
    """Prove the whole schedule, and list its messages if they can carry their own lengths."""
    with bulk_allocation():
        return direct_table(prove(schedule))
