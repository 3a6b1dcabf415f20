"""`split` and `reconfigure`, on 8 ranks."""

import numpy as np
import pytest
from oracle import assert_equal

import ringcoll


def test_split_orders_by_key_and_leaves_out_none(comm):
    part = comm.split(None if comm.rank == 7 else comm.rank % 2, key=-comm.rank)
    if comm.rank == 7:
        assert part is None
        return
    with part:
        assert part.all_gather(np.array(comm.rank)).tolist() == ([5, 3, 1] if comm.rank % 2 else [6, 4, 2, 0])


def test_tensor_and_data_parallel_groups_keep_their_parts_of_the_fabric():
    with ringcoll.Communicator(topology="hbd:2x4", emulate=True) as comm:
        tensor, data = comm.split(comm.rank // 4), comm.split(comm.rank % 4)
        x = np.full(4096, comm.rank)
        assert_equal(data.all_reduce(tensor.all_reduce(x)), np.full(4096, 28))
        assert all(link.count(f"domain{comm.rank // 4}") == 2 for link in tensor.stats()["link_bytes"])
        assert data.stats()["link_bytes"][f"domain{comm.rank // 4}.device{comm.rank % 4} -> switch"] == x.nbytes
        tensor.close()
        data.close()


@pytest.mark.parametrize("spec", [None, "khop:4x2,k=2"])
def test_survivors_drop_ranks_that_take_no_part(transport, spec, everyones):
    comm = ringcoll.Communicator(topology=spec, emulate=bool(spec) and transport == "auto", timeout=30)
    old, failed = comm.rank, [2, 3, 6]
    comm.barrier()
    if old not in failed:
        if old == 0:  # still in a call when the others give up on it
            with pytest.raises(ringcoll.PeerFailure, match="left to reconfigure"):
                comm.all_reduce(np.ones(100_000))
        with comm.reconfigure(failed) as survivors:
            assert survivors.all_gather(np.array(old), algorithm="ring").tolist() == [0, 1, 4, 5, 7]
            assert not any("node1." in link for link in survivors.stats()["link_bytes"])
    everyones(None)
    with pytest.raises(ringcoll.RingcollError, match="reconfigure" if old in failed else "closed"):
        comm.all_reduce(np.ones(100_000))
    comm.close()


def test_bad_lists_of_failed_ranks():
    with ringcoll.Communicator(timeout=30) as comm:
        for failed in ([comm.rank], [8], None):
            with pytest.raises(ValueError, match="failed"):
                comm.reconfigure(failed)
        comm.barrier()
        if comm.rank < 6:
            with pytest.raises(ringcoll.MismatchError, match="disagree on failed"):
                comm.reconfigure([6, 7] if comm.rank else [7])
