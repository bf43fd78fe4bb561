import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from kvtune.traces.io.block_ids import ID_BYTES, IdPacker

INTEGERS = st.sampled_from([0, 1, -1, 2**63, -(2**63), -(2**63) - 1, 2**64 - 1, 2**64, 10**30])
TEXTS = st.sampled_from(["a", "ab", "\u6261", "0x1", "01", "-", "-0", "1-2", "a\nb", "1e3", " a"])
SPELLED = st.one_of(
    INTEGERS.map(lambda number: (number, number)),
    st.tuples(INTEGERS, st.sampled_from(["{}", "{}", " {}", "{}\n", "{}\x1c"])).map(
        lambda drawn: (drawn[0], drawn[1].format(drawn[0]))
    ),
    TEXTS.map(lambda text: (text, text)),
)


@given(st.lists(st.lists(SPELLED, max_size=4), min_size=2, max_size=6))
def test_codes_are_equal_just_when_ids_are_whatever_their_neighbours(lists):
    pairs = set()
    for spelled in lists:
        packed = IdPacker().pack([raw for _, raw in spelled])
        codes = [packed[at : at + ID_BYTES] for at in range(0, len(packed), ID_BYTES)]
        pairs |= set(zip((meaning for meaning, _ in spelled), codes, strict=True))
    assert len(pairs) == len({meaning for meaning, _ in pairs}) == len({code for _, code in pairs})


def test_hex_ids_that_are_all_digits_keep_their_place():
    packer, ids = IdPacker(), ["ab", "12", "cd", "0034", "ef", "56"]
    assert packer.pack(ids) == b"".join(packer.pack([raw]) for raw in ids)


def test_text_ids_are_not_remembered():
    packer = IdPacker()
    tracemalloc.start()
    for start in range(0, 20_000, 100):
        packer.pack([f"0x{number:064x}" for number in range(start, start + 100)])
    kept_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept_bytes < 20_000 * ID_BYTES
