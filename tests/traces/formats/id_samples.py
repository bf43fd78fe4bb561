"""Invented records of the formats with block ids. Times are in whole seconds."""

import json
import struct

EPOCH_S = 1_780_000_000
LCP_MAGIC = 0x6C63700000000001


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def chat(number, ids, time_s=0, parent=-1, **changes):
    links = {"chat_id": number, "parent_chat_id": parent, "timestamp": time_s, "type": "text"}
    return {**links, "input_length": 16 * len(ids), "output_length": 3, "hash_ids": ids, **changes}


def event(request_id, ids, time_s=0, block_tokens=16, context=None, **changes):
    replay = {
        "trace_block_size": block_tokens,
        "input_length": block_tokens * len(ids),
        "input_sequence_hashes": ids,
    }
    request = {
        "request_id": request_id,
        "request_received_ms": (EPOCH_S + time_s) * 1000,
        "output_tokens": 3,
        "replay": replay,
    }
    kind = {"schema": "dynamo.request.trace.v1", "event_type": "request_end"}
    return {**kind, "agent_context": context, "request": request | changes}


def lookup(request_id, ids, time_s=0, **changes):
    return {
        "timestamp": EPOCH_S + time_s + 0.25,
        "request_id": request_id,
        "model_name": "m",
        "chunk_size": 256,
        "seq_len": 256 * len(ids) + 9,
        "chunk_hashes": [f"0x{raw:064x}" for raw in ids],
        **changes,
    }


def step(ids, time_s=0, helper=None, **changes):
    start_ms = (EPOCH_S + time_s) * 1000
    return {
        "start_ms": start_ms,
        "end_ms": start_ms + 1500,
        "model": "m",
        "provider_tokens": {"prompt": 16 * len(ids) + 5, "completion": 3},
        "block_ids": ids,
        "tool_calls": [{"subagent": helper and {"requests": helper}}],
        **changes,
    }


def agent_session(*steps, week="w1", user="u"):
    return {"week": week, "user_id": user, "requests": list(steps)}


def question(tokens, time_s=0, session="s", **segments):
    lengths = {"input_length": tokens, "output_length": 3}
    return {"timestamp": str(time_s), **lengths, "hash_ids": segments, "session_id": session}


def length_table(tokens_by_id, key="passage_id"):
    return [{key: segment, "token_length": tokens} for segment, tokens in tokens_by_id.items()]


def lcp(chats, block_tokens=16, version=1):
    """Write `chat` records at the offsets of libCacheSim's description of the format."""
    lists = [record["hash_ids"] for record in chats]
    header = bytearray(8192)
    struct.pack_into("<QQ", header, 0, LCP_MAGIC, version)
    counts = (len(chats), sum(map(len, lists)), max(max(ids, default=0) for ids in lists), 9, 9)
    struct.pack_into("<7q", header, 16, 1, *counts, max(map(len, lists)))
    struct.pack_into("<qq32s32s", header, 88, block_tokens, 2, b"text", b"image")
    struct.pack_into("<Q", header, 8184, LCP_MAGIC)
    body = b""
    for record, ids in zip(chats, lists, strict=True):
        end_s = record["timestamp"]
        times_us = (record.get("timestamp_arrival", end_s) * 10**6, end_s * 10**6)
        body += struct.pack("<5q", *times_us, record["chat_id"], record["parent_chat_id"], -1)
        body += struct.pack("<3I", record.get("session_id", 0), record.get("user_id", 0), len(ids))
        kind = ["text", "image"].index(record["type"])
        body += struct.pack("<4i", record["input_length"], record["output_length"], 0, kind)
        body += b"".join(struct.pack("<Qq", raw, -1) for raw in ids)
    return bytes(header) + body
