import pytest

from kvtune.errors import InputError
from kvtune.policies.registry import POLICIES
from kvtune.policies.spec import PolicySpec, parameters_of


def test_case_spaces_and_a_bare_decimal_point_are_accepted():
    spec = PolicySpec.parse(" S3FIFO : small = .25 : promote_at=1")
    assert spec.info is POLICIES["s3fifo"]
    assert spec.arguments == (("small", 0.25), ("promote_at", 1))


@pytest.mark.parametrize("policy", POLICIES)
def test_every_default_can_be_typed(policy):
    defaults = {key: value.default for key, value in parameters_of(POLICIES[policy]).items()}
    text = ":".join([policy, *(f"{key}={value}" for key, value in defaults.items())])
    assert dict(PolicySpec.parse(text).arguments) == defaults


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s3-fifo", r"unknown policy 's3-fifo'\. Did you mean 's3fifo'\? Choose from: .*lru"),
        ("", "unknown policy ''"),
        ("fifo:size=3", "fifo takes no parameters. Remove ':size=3'"),
        ("lru:granularity=nodes", "unknown lru granularity 'nodes'. Did you mean 'node'"),
        ("lru:probation=1", "probation can't be '1'"),
        ("partial-node:chunk_tokens=0", "chunk_tokens can't be '0'"),
        ("random-compute:samples=5000", "samples can't be '5000'"),
        ("s3fifo:smal=0.2", "unknown s3fifo parameter 'smal'. Did you mean 'small'"),
        ("s3fifo:", "unknown s3fifo parameter ''"),
        ("s3fifo:small", "small can't be ''.*like s3fifo:small=0.1"),
        ("s3fifo:small=tiny", "small can't be 'tiny'"),
        ("s3fifo:small=1", "small can't be '1'"),
        ("s3fifo:small=nan", "small can't be 'nan'"),
        ("s3fifo:ghost=-1", "ghost can't be '-1'"),
        ("s3fifo:promote_at=1.5", "promote_at can't be '1.5'"),
        ("s3fifo:small=0.2:small=0.3", "sets small twice"),
    ],
)
def test_a_bad_policy_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        PolicySpec.parse(text)
