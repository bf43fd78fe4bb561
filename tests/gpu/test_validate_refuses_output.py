import pytest

from kvtune.errors import InputError
from kvtune.traces.shaping import with_output
from tests.support.traces import letters, trace_of


def test_a_trace_with_generated_tokens_is_refused_by_name():
    pytest.importorskip("torch")
    from kvtune.gpu.validate import validate

    trace = with_output(trace_of(letters("AB"), output_tokens=40), reused=True)
    with pytest.raises(InputError, match="--count-generated"):
        validate(trace, advice=None, deployment=None, cost=None, options=None)
