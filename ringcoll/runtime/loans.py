"""Finds the slots that only copy part of a user's array. Where that array is shared, readers can use it instead."""

from collections import Counter

from ringcoll.kernels.layout import LENDS_INPUT, LENDS_INPUT_IF_APART, LENDS_OUTPUT
from ringcoll.runtime.staging import Slot, Staging
from ringcoll.schedule.dataflow import NONE


def find_loans(staging: Staging) -> dict[Slot, int]:
    """What each such slot may be replaced by. Its region's header has room for one address, so it must be alone."""
    proof, flow = staging.proof, staging.flow
    uses = Counter(version for reads in proof.operands for read in reads for version in read)
    folded = {read[0] for reads in staging.sources if len(reads) > 1 for read in reads if len(read) == 1}
    loans = {}
    for step, results in enumerate(staging.results):
        slot = results[0] if len(results) == 1 else None
        if slot is None or step in staging.relays or slot.region in staging.sent_whole:
            continue
        outputs, version = proof.outputs[flow.rank_of(step)], proof.results[step][0]
        (source,), *others = proof.operands[step]
        if source.step == NONE and not others:
            # In place, the result overwrites this input. It must not before the readers have done.
            kept = outputs.get(source.value.chunk, source) is source
            feeds_result = uses[source] == 1 and slot.readers == 1 and slot in folded
            loans[slot] = LENDS_INPUT if kept or feeds_result else LENDS_INPUT_IF_APART
        elif outputs.get(version.value.chunk) is version:
            loans[slot] = LENDS_OUTPUT
    return loans
