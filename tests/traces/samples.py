"""Invented records, and plain views of a Trace to compare with."""


def row(ids, timestamp=0, **changes):
    lengths = {"input_length": 512 * len(ids), "output_length": 1}
    return {"timestamp": timestamp, **lengths, "hash_ids": ids, **changes}


def call(t, ids, **changes):
    lengths = {"in": 64 * len(ids) + 5, "out": 1}
    return {"t": t, "type": "n", "model": "m", **lengths, "hash_ids": ids, **changes}


def subagent(t, *requests):
    return {"t": t, "type": "subagent", "requests": list(requests)}


def session(*requests, **changes):
    return {"block_size": 64, "hash_id_scope": "local", "requests": list(requests), **changes}


def prompts(trace):
    """Return each request's block numbers, root first."""
    tree, result = trace.tree, []
    for run in trace.last_run:
        blocks = []
        while run >= 0:
            blocks[:0] = range(tree.first_block[run], tree.first_block[run + 1])
            assert tree.parent[run] >= 0 or tree.depth[run] == 0
            run = tree.parent[run]
        result.append(blocks)
    return result


def warnings(trace):
    return {notice.code: notice.message for notice in trace.origin.warnings}
