import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.units import (
    format_bytes,
    format_count,
    format_duration,
    parse_bytes_per_s,
    parse_duration_s,
    parse_size,
)


@pytest.mark.parametrize(
    ("text", "amount", "unit"),
    [
        ("48GiB", 51_539_607_552, "bytes"),
        ("500GB", 500_000_000_000, "bytes"),
        ("1.5TiB", 1_649_267_441_664, "bytes"),
        (" 48 gib ", 51_539_607_552, "bytes"),
        ("4.35GB", 4_350_000_000, "bytes"),
        ("512B", 512, "bytes"),
        ("2Mtokens", 2_000_000, "tokens"),
        ("307_328tokens", 307_328, "tokens"),
        ("4000blocks", 4000, "blocks"),
        ("1block", 1, "blocks"),
        (".5kblocks", 500, "blocks"),
    ],
)
def test_sizes(text, amount, unit):
    size = parse_size(text)
    assert (size.amount, size.unit) == (amount, unit)


@pytest.mark.parametrize("text", ["", "4000", "48G", "GiB", "-1GiB", "1e3GB", "1,5GB", "nanGB"])
def test_a_malformed_size_shows_the_forms(text):
    with pytest.raises(InputError, match=r"48GiB.*2Mtokens.*4000blocks"):
        parse_size(text)


@pytest.mark.parametrize("text", ["0GiB", "0.5blocks", "5000PiB"])
def test_a_size_out_of_range(text):
    with pytest.raises(InputError, match="out of range"):
        parse_size(text)


def test_sizes_round_down_to_whole_blocks():
    assert parse_size("100GiB").to_blocks(1, 131_072) == 819_200
    assert parse_size("1GB").to_blocks(512, 131_072) == 14  # 7,629 tokens
    assert parse_size("1023tokens").to_blocks(512, None) == 1
    assert parse_size("7blocks").to_blocks(512, None) == 7


def test_bytes_need_a_model():
    with pytest.raises(InputError, match="--model"):
        parse_size("1GiB").to_blocks(16, None)


def test_a_size_must_hold_a_block():
    with pytest.raises(InputError, match="8 tokens, less than one block"):
        parse_size("1MiB").to_blocks(16, 131_072)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("500ms", 0.5), ("60s", 60), ("10m", 600), ("1.5 min", 90), ("1D", 86_400)],
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["", "60", "-1s", "1w", "infs"])
def test_a_malformed_duration_shows_the_forms(text):
    with pytest.raises(InputError, match="500ms, 60s"):
        parse_duration_s(text)


def test_bandwidths():
    assert parse_bytes_per_s("40GB/s") == parse_bytes_per_s("40 gb/s") == 40e9
    assert parse_bytes_per_s("1.5KiB/s") == 1536


@pytest.mark.parametrize("text", ["40", "40GB", "40GB/h", "40tokens/s", "100Gbps", "100Gb/s"])
def test_a_bandwidth_must_be_in_bytes_per_second(text):
    with pytest.raises(InputError, match="40GB/s"):
        parse_bytes_per_s(text)


def test_formatting():
    sizes = [0, 1023, 1536, 48 * 2**30, 1000 * 2**30]
    assert list(map(format_bytes, sizes)) == ["0 B", "1023 B", "1.5 KiB", "48 GiB", "1,000 GiB"]
    assert list(map(format_count, [0, 999, 1234, 46_196_175])) == ["0", "999", "1.23k", "46.2M"]
    durations = [0, 0.0134, 90, 600, 3 * 86_400]
    assert list(map(format_duration, durations)) == ["0 s", "13.4 ms", "90 s", "10 min", "3 d"]


@given(st.integers(1, 63 * 2**50))
def test_a_printed_size_reads_back_to_three_digits(amount):
    printed = format_bytes(amount).replace(",", "")
    assert parse_size(printed).amount == pytest.approx(amount, rel=0.006)
