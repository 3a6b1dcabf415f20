"""MSCCL files as msccl-tools and TACCL write them, and folders of them."""

import json
import re

import pytest
from formats.msccl_samples import SAMPLES, xml
from launch import shared_data

from ringcoll import ScheduleError, load_schedule, predict
from ringcoll.cli import main

GATHER_ALL = xml("allgather", 2, 2, lambda r: [(1 - r, 1 - r, f"s o{r}", f"r i0 o{1 - r}")])
COPYING = re.sub(r'(<gpu id="(.)".*)', r'\1<copy i_off="0" o_off="\2"/>', GATHER_ALL)
GATHER = xml("custom", 2, 2, lambda r: [(1, -1, "s i0")] if r == 0 else [(-1, 0, "r i0 o0"), (-1, -1, "cpy i0 o1")])


def custom(text, name):
    return re.sub('coll="\\w+"', 'coll="custom"', text).replace('"sample"', f'"{name}"')


@pytest.mark.parametrize(
    ("text", "call"),
    [
        (custom(SAMPLES["reduce"], "Reduce(n=4,root=2)-Line(n=4)-steps=3"), "reduce on 4 ranks with root 2"),
        (custom(SAMPLES["broadcast"], "Broadcast(n=4,root=2)-Star(n=4)"), "broadcast on 4 ranks with root 2"),
        (custom(GATHER, "Gather(n=2,root=1)-Line(n=2)"), "gather on 2 ranks with root 1"),
        (custom(SAMPLES["ring"], "Allreduce(n=4)").replace('coll="custom"', ""), "all_reduce on 4 ranks"),
        (COPYING, "all_gather on 2 ranks"),
        (COPYING.replace('inplace="0"', 'inplace="1"'), "all_gather on 2 ranks"),
    ],
)
def test_the_call(text, call, load):
    assert load(text).call == call


def test_a_copy_comes_before_the_thread_blocks(load):
    with pytest.raises(ScheduleError, match="before anything is written"):
        load(GATHER_ALL)
    with pytest.raises(ScheduleError, match="line 2: dstoff=2 with cnt=1 is outside buffer o"):
        load(COPYING.replace('o_off="0"', 'o_off="2"'))


def test_the_newer_spelling_with_scratch_after_the_output(tmp_path):
    gpu = '<gpu id="{0}" i_chunks="1" o_chunks="1" s_chunks="1">'
    gpu += '<tb id="0" send="{1}" recv="{1}" chan="0">{2}</tb></gpu>'
    steps = ['r" buf="o" off="1"', 's" buf="i" off="0"', 'rrc" buf="i" off="0"', 's" buf="o" off="1"']
    relay, root = ("".join(f'<op step="{n}" type="{steps[k]}/>' for n, k in enumerate(own)) for own in ((0, 3), (1,)))
    root += '<op step="1" type="r" buf="o" off="0"/>'
    relay += '<step s="2" type="cpy" srcbuf="o" srcoff="1" dstbuf="o" dstoff="0"/>'
    (tmp_path / "a.xml").write_text(f'<algo name="taccl">{gpu.format(0, 1, root)}{gpu.format(1, 0, relay)}</algo>')
    assert main(["verify", str(tmp_path / "a.xml")]) == 2
    assert main(["verify", str(tmp_path / "a.xml"), "--collective", "broadcast"]) == 0


def test_a_file_with_commas_in_its_name(tmp_path, capsys):
    path = tmp_path / "Reduce(n=4,root=2).xml"
    path.write_text(SAMPLES["reduce"])
    assert main(["simulate", "--topology", "ring:4", "--bytes", "1M", "--algorithm", f"{path},tree", "--json"]) == 0
    assert [row["algorithm"] for row in json.loads(capsys.readouterr().out)["results"]] == [str(path), "tree"]


def test_a_folder_chooses_by_size(sized_folder, capsys):
    sizes = [99, 100, 4095, 4096, 1 << 20, (1 << 20) + 1, 2 << 20, 1 << 40]
    ran = [result.ran for result in predict("switch:4", sizes, algorithms=load_schedule(sized_folder))]
    assert ran[1:5] + ran[6:] == ["small", "small", "middle", "middle", "large", "large"]
    assert [ran[0], ran[5]] == [result.ran for result in predict("switch:4", sizes[::5], algorithms="auto")]
    assert main(["verify", str(sized_folder)]) == 0
    assert "OK middle all_reduce on 4 ranks, from 4 KiB to 1 MiB" in capsys.readouterr().out
    with pytest.raises(ValueError, match="no schedule for all_reduce on 5 ranks"):
        predict("switch:5", sizes, algorithms=load_schedule(sized_folder))


def test_a_bad_file_in_a_folder_is_named(sized_folder, tmp_path):
    (sized_folder / "cut.xml").write_text(SAMPLES["ring"][:300])
    with pytest.raises(ScheduleError, match=r"cut\.xml, line"):
        load_schedule(sized_folder)
    with pytest.raises(ScheduleError, match=r"no \.xml file"):
        load_schedule(tmp_path)


def test_the_public_folder():
    results = predict("switch:4", ["1K", "16M"], algorithms=load_schedule(shared_data("msccl")))
    assert [result.ran for result in results] == ["allreduce_ncv4"] * 2 and results[0].steps != results[1].steps
