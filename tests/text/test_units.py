import pytest

from ringcoll.text.units import parse_rate

RATES = {
    "100GiB/s": 100 * 2**30, "100 GB/s": 100e9, "100GIB/S": 100 * 2**30, "100Gibit/s": 100 * 2**27,
    "100Gbit/s": 12.5e9, "9.4 Gbits/sec": 1.175e9, "2 GBytes/sec": 2e9, "3MBps": 3e6,
}  # fmt: skip


@pytest.mark.parametrize(("text", "rate"), RATES.items())
def test_rates(text, rate):
    assert parse_rate(text) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("100Gib/s", "Gibit/s or GiB/s"), ("100gibps", "Gibit/s or GiB/s"), ("8Kib/s", "Kibit/s"), ("100Gb/s", "Gbit/s")],
)
def test_a_small_b_is_never_taken_for_bytes(text, advice):
    with pytest.raises(ValueError, match=f"bits or bytes; write {advice}"):
        parse_rate(text)
