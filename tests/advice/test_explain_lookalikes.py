"""Logs in which one kind of break resembles another, or clean traffic resembles a break."""

import json
import random

import pytest

REQUESTS, GAP_S, HALF_S = 200, 10, 1000
LEAD_IN = "For your information, the date and the time of day where the customer lives are"


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10_000)}" for _ in range(count))


def chat(system, question, tenant="acme", **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"model": "m", "user": tenant, "messages": messages} | more


@pytest.fixture
def log_of(tmp_path):
    def write(row_of, unit=1):
        rows = (
            row_of(n) | {"timestamp": (1_800_000_000 + GAP_S * n) * unit} for n in range(REQUESTS)
        )
        (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        return path

    return write


@pytest.fixture
def findings_of(kvtune, log_of):
    return lambda *how: kvtune("explain", log_of(*how), "--json").document["findings"]


@pytest.mark.parametrize("requests_per_value", [1, 6])
def test_a_value_that_comes_with_fixed_words_is_no_new_version(findings_of, requests_per_value):
    def row(n):
        clock = f"{LEAD_IN} {n // requests_per_value}. " * (n >= 100)
        return chat(f"You help. {clock}{words('system', 300)}", words(n, 20))

    (finding,) = findings_of(row)
    assert (finding["kind"], finding["since_s"]) == ("varying_value", HALF_S)
    assert finding["position_tokens"] == pytest.approx(len(f"You help. {LEAD_IN} ") / 4, abs=16)


@pytest.mark.parametrize(("kind", "middle"), [("varying_value", 10), ("new_version", 0)])
def test_ids_tell_fixed_words_and_a_value_from_a_shorter_version(findings_of, kind, middle):
    def row(n):
        own = [100 * (n + 1) + block for block in range(middle + 2)]
        ids = [*range(11), *own[:2]] if n < 100 else [50, *own]
        return {"input_length": 512 * len(ids), "output_length": 9, "hash_ids": ids}

    (finding,) = findings_of(row, 1000)
    assert (finding["kind"], finding["since_s"]) == (kind, HALF_S)


def test_all_of_the_loss_counts_wherever_a_value_moves_the_cuts(findings_of):
    rest = "and so on " * 100 + words("rest", 60)

    def row(n):
        value = random.Random(n).randbytes(40).hex()
        return chat(f"{words('start', 100)} {value} {rest}", words(n, 20))

    (finding,) = findings_of(row)
    assert finding["requests"] == REQUESTS - 1
    assert finding["lost_tokens"] == pytest.approx((REQUESTS - 1) * len(rest) / 4, rel=0.1)


@pytest.mark.parametrize(("kind", "period"), [("reordered", 2), ("new_version", 1)])
def test_two_tools_are_reordered_only_if_the_old_order_returns(findings_of, kind, period):
    tools = [
        {"type": "function", "function": {"name": n, "description": words(n, 60)}} for n in "ab"
    ]

    def row(n):
        order = -1 if n >= 100 and n % period == 0 else 1
        return chat(words("system", 300), words(n, 20), tools=tools[::order])

    (finding,) = findings_of(row)
    assert (finding["kind"], finding["since_s"]) == (kind, HALF_S)


def test_values_in_the_question_and_in_the_system_prompt_have_their_own_onsets(findings_of):
    def row(n):
        tenant = "acme" if n % 2 else "globex"
        clock = f"Now is {n}. " * (n >= 100 and n % 4 == 1)
        return chat(
            clock + words(tenant, 300), f"Ticket {n}. " * (n % 2) + words("form", 99), tenant
        )

    onsets_s = {each["place"].split()[-1]: each["since_s"] for each in findings_of(row)}
    assert onsets_s == {"(user)": 30, "message": HALF_S + GAP_S}


def popular_documents(n):
    drawn = random.Random(n).choices(range(60), [1 / rank for rank in range(1, 61)], k=4)
    documents = [words(f"document {each}", 100) for each in dict.fromkeys(drawn)]
    return chat(words("system", 300), "\n\n".join([*documents, words(n, 20)]))


def padded_questions(n):
    return chat(words("system", 300), f"Question {n}: " + "lorem ipsum " * 40)


def one_tenant_after_another(n):
    tenant = "initech" if n % 2 else "acme" if n < 100 else "globex"
    return chat(words(tenant, 300), words(n, 20), tenant)


def tenants_of_one_template(n):
    return chat(f"You help t{n % 10}. {words('system', 300)}", words(n, 20), f"t{n % 10}")


@pytest.mark.parametrize(
    "row", [popular_documents, padded_questions, one_tenant_after_another, tenants_of_one_template]
)
def test_clean_traffic_has_no_finding(findings_of, row):
    assert findings_of(row) == []


def test_a_fault_that_was_fixed_says_until_when(findings_of):
    def row(n):
        return chat(f"Now is {n * (60 <= n <= 120)}. {words('system', 300)}", words(n, 20))

    (finding,) = findings_of(row)
    assert "since 10 min in and until 20 min in" in finding["message"]


def test_a_long_name_leaves_the_report_on_one_screen(kvtune, log_of):
    name = "x" * 2000
    log = log_of(lambda n: chat(f"Now is {n}. {words('system', 300)}", words(n, 20), name))
    assert len(kvtune("explain", log).out.splitlines()) <= 30
    assert kvtune("explain", log, "--json").document["findings"][0]["tenant"] == name
