import io
import json

import pytest

from kvtune.errors import InputError
from kvtune.records.calibration import Calibration
from kvtune.records.stored import read_stored

FIELDS = {
    "command": "validate --write-calibration",
    "device": "Gerät",
    "measured_on_gpu": True,
    "model": "llama-3.1-8b",
    "tp": 1,
    "kv_dtype": "bf16",
    "weight_flops_per_s": 6e14,
    "a_later_key": [1],
}


def edited(**changes):
    return json.dumps(FIELDS | changes).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("piped", [False, True])
def test_reads_a_file_as_people_save_it(tmp_path, monkeypatch, encoding, piped):
    data = json.dumps(FIELDS, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    (tmp_path / "c.json").write_bytes(b"" if piped else data)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data if piped else b"")))
    found = read_stored("-" if piped else str(tmp_path / "c.json"), Calibration, "--calibration")
    assert (found.device, found.weight_flops_per_s) == ("Gerät", 6e14)
    assert found.ssd_load_bytes_per_s is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "can't be read"),
        (b"\n", "is empty"),
        (b"\x1f\x8b\x08\x08\xff", "not UTF-8"),
        (edited()[:-5], "not one JSON document"),
        (b"[1]", "not a kvtune document"),
        (edited(command="analyze"), "output of 'analyze'"),
        (edited(schema_version=2), "later kvtune"),
        (edited(calibration_version=2, tp="new shape"), "later kvtune"),
        (edited(weight_flops_per_s=0), "weight_flops_per_s"),
        (edited(ssd_load_bytes_per_s=-1), "ssd_load_bytes_per_s"),
        (edited(segment_overhead_s=-1), "segment_overhead_s"),
        (edited(device=None), "device"),
    ],
)
def test_a_bad_file_gets_one_error_with_place_cause_and_remedy(tmp_path, data, words):
    path = tmp_path / "c.json"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(InputError) as raised:
        read_stored(str(path), Calibration, "--calibration")
    place, _, rest = str(raised.value).partition(": ")
    assert place == f"--calibration {path}"
    assert words in rest
    assert "--write-calibration" in rest
