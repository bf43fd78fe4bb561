"""Errors of the formats whose record is a whole session, with sub-agents nested in it."""

from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.limits import MAX_SUBAGENT_DEPTH


def check_subagent_depth(depth: int) -> None:
    if depth > MAX_SUBAGENT_DEPTH:
        raise BadRecordError(f"sub-agents are nested more than {MAX_SUBAGENT_DEPTH} deep")


def fault_in_request(number: int, error: BadRecordError) -> BadRecordError:
    remedy = error.remedy.replace("the line", "the session")
    return BadRecordError(f"request {number}: {error.cause}", remedy)
