import json

import pytest

from kvtune.errors import InputError
from kvtune.traces import load as load_module
from kvtune.traces.formats.tables import csv_table
from kvtune.traces.io import fields, id_columns
from tests.traces.samples import row

HEADER = "timestamp,input_length,output_length,hash_ids\n"


def nested(levels):
    """A row whose own braces are the first level."""
    return json.dumps(row([1], note="NOTE")).replace(
        '"NOTE"', "[" * (levels - 1) + "0" + "]" * (levels - 1)
    )


@pytest.mark.parametrize("around", ["%s", "[%s]"])
def test_nesting(load, around):
    assert len(load(around % nested(200))) == 1
    with pytest.raises(InputError, match=r"line 1: .*limit of 200 levels"):
        load(around % nested(201))


def test_brackets_in_text_are_no_nesting(load):
    assert len(load([row([1], note='\\"[{' * 500)])) == 1


def test_endless_braces_are_refused_before_the_end(load):
    with pytest.raises(InputError, match="limit of 200 levels"):
        load("[" + "{" * 1000)


@pytest.mark.parametrize(
    "content", [[row([1, 2, 3])], HEADER + "0,1536,1,1 2 3\n", HEADER + '0,1536,1,"[1,2,3]"\n']
)
def test_ids_of_one_request(load, monkeypatch, content):
    monkeypatch.setattr(fields, "MAX_REQUEST_BLOCKS", 2)
    monkeypatch.setattr(id_columns, "MAX_REQUEST_BLOCKS", 2)
    with pytest.raises(InputError, match=r"line \d: .* has 3 entries, above the limit of 2"):
        load(content)


def test_blocks_of_one_request_however_they_were_made(load, monkeypatch):
    monkeypatch.setattr(load_module, "MAX_REQUEST_BLOCKS", 2)
    with pytest.raises(InputError, match="a request has 3 blocks, above the limit of 2"):
        load([row([1, 2, 3])])


@pytest.mark.parametrize("cell", ["1 " * 40, '"' + "1\n" * 40])
def test_an_overlong_csv_record(load, monkeypatch, cell):
    monkeypatch.setattr(csv_table, "MAX_RECORD_BYTES", 60)
    monkeypatch.setattr(csv_table.csv, "field_size_limit", lambda _: None)
    with pytest.raises(InputError, match="line 2: the record is longer than the limit"):
        load(f"{HEADER}0,512,1,{cell}\n", skip_bad_lines=True)
