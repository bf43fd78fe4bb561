"""What kvtune's recorder writes inside vLLM: a header, then a row for each request that ends."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kvtune.errors import InputError
from kvtune.records.common import Settings
from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.formats.text.values import with_floats
from kvtune.traces.io.block_ids import IdPacker
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.sources import Source
from kvtune.traces.io.times import NS_PER_S, NS_PER_UNIT, elapsed_ns
from kvtune.traces.limits import MAX_TIME_NS
from kvtune.traces.options import ReadOptions
from kvtune.traces.prefixes import NO_REQUEST, Prefixes, prefixes_in, tree_of, with_new_output
from kvtune.traces.trace import GENERATED_TOKENS, RECORDED_SERVERS, SHAPING_STEPS, Trace

_MARK = "kvtune_recording"
_VERSION = 1
_NS_PER_US = NS_PER_UNIT["us"]
_UNHASHED = (
    "Requests have no block hashes, since their server had prefix caching off. They take up "
    "space but share nothing"
)


class _Header(NamedTuple):
    key_id: str
    hashing_id: str
    block_tokens: int
    model: str | None


class RecordingReader(Reader):
    default_block_tokens = 64

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.builder = TraceBuilder(keeps_output=True)
        self._packer = IdPacker()
        self._header: _Header | None = None
        self._hashings: defaultdict[str, set[str]] = defaultdict(set)  # by key
        self._file_numbers: defaultdict[str, set[int]] = defaultdict(set)  # by replica
        self._servers: list[Settings] = []
        self._resets_ns: list[int] = []
        self._first_ns = MAX_TIME_NS
        self._rows = self._dropped = 0

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return _MARK in first or ("arrival_us" in first and "prefilled_tokens" in first)

    @property
    def entries_read(self) -> int:
        return self._rows

    def read(self, source: Source) -> None:
        self._header = None
        super().read(source)

    def add_record(self, fields: Fields) -> None:
        if _MARK in fields:
            self._header = None  # a bad header must not leave its rows to the one before
            self._header = self._read_header(fields)
            return
        if self._header is None:
            raise InputError(
                f"{self.place}: no sound header comes before this row. Give the file whole, as "
                "the recorder wrote it."
            )
        if "dropped_requests" in fields:
            self._dropped += fields.count("dropped_requests", highest=2**62)
        elif "cache_reset_us" not in fields:
            self._add_request(fields, self._header)
        elif fields.flag("all_tiers"):
            self._resets_ns.append(_time_ns(fields, "cache_reset_us"))
            self.tally("cache_resets", "Nothing is shared across a reset of a server's cache")
        else:
            self.tally("hbm_resets", "Resets that spared the tiers below HBM are not replayed")
        self._rows += 1

    def describe(self) -> None:
        self.settings |= {
            "recorded_replicas": len(self._file_numbers),
            RECORDED_SERVERS: self._servers,
            SHAPING_STEPS: [{GENERATED_TOKENS: "reused"}],
        }
        if self._dropped:
            self.warn(
                "requests_dropped",
                f"The recorder dropped {self._dropped:,} requests and kept {len(self.builder):,}, "
                "so the load is understated. The server's log says why.",
            )
        if len(self._hashings) > 1:
            self.warn(
                "different_keys",
                f"The files were recorded under {len(self._hashings):,} keys, and those of one "
                "share no prefix with those of another, so reuse is understated. Give all "
                "replicas and restarts the same KVTUNE_RECORD_KEY.",
            )
        if any(len(hashings) > 1 for hashings in self._hashings.values()):
            self.warn(
                "different_hashing",
                "The servers hashed prompts in different ways, so their files share no prefix "
                "and reuse is understated. Give all the same --prefix-caching-hash-algo and "
                "PYTHONHASHSEED, which xxhash needs to have set.",
            )
        if missing := sum(max(seen) + 1 - len(seen) for seen in self._file_numbers.values()):
            self.warn(
                "files_missing",
                f"The recording lacks {missing:,} of its earlier files, which rotation may have "
                "deleted. The server's cache held prompts that the trace doesn't show.",
            )
        if len(self._servers) > 1:
            self.warn(
                "servers_differ",
                f"The recorded servers ran with {len(self._servers):,} different settings.",
            )

    def finish(self) -> Trace:
        trace = super().finish()
        prefixes = with_new_output(self._between_resets(trace), trace.prompt_blocks)
        tree, last_run = tree_of(prefixes, trace.blocks)
        return replace(trace, tree=tree, last_run=last_run)

    def _read_header(self, fields: Fields) -> _Header:
        if (version := fields.count(_MARK, lowest=1)) > _VERSION:
            raise InputError(
                f"{self.place}: is a recording of version {version}, and this kvtune reads "
                f"version {_VERSION}. Upgrade kvtune."
            )
        key_id, hashing_id, replica = (
            str(fields.require(key)).strip() for key in ("key_id", "hashing_id", "replica")
        )
        fields.require("block_size")
        header = _Header(key_id, hashing_id, self.block_tokens_of(fields), fields.label("model"))
        server, number = Fields(fields.require("server"), "server"), fields.count("file_number")
        settings = with_floats({name: server.get(name) for name in sorted(server.names())})
        if "hbm_bytes" in server:
            settings["hbm_bytes"] = server.count("hbm_bytes", highest=2**62)
        if number in self._file_numbers[replica]:
            self.tally("repeated_recordings", "Copies of a file were read again, as more requests")
        self._file_numbers[replica].add(number)
        self._hashings[key_id].add(hashing_id)
        if settings not in self._servers:
            self._servers.append(settings)
        return header

    def _add_request(self, fields: Fields, header: _Header) -> None:
        input_tokens, output_tokens = fields.count("input_tokens"), fields.count("output_tokens")
        prefilled_tokens = fields.count("prefilled_tokens", highest=input_tokens)
        packed_ids = None
        if "block_hashes" in fields:
            hashes = fields.array("block_hashes")
            blocks = (prefilled_tokens + max(output_tokens - 1, 0)) // header.block_tokens
            if len(hashes) != blocks:
                raise BadRecordError(
                    f"the request has {len(hashes):,} block hashes, but its lengths make {blocks:,}"
                )
            packed_ids = self._packer.pack(hashes)
        hits = (fields.count(f"{tier}_hit_tokens") for tier in ("local", "external"))
        request = Request(
            _time_ns(fields, "arrival_us"),
            prefilled_tokens,
            output_tokens,
            header.block_tokens,
            packed_ids,
            header.model,
            duration_s=elapsed_ns(fields, "duration_s") / NS_PER_S,
            stop_reason=fields.label("finish_reason"),
            namespace=(header.key_id, header.hashing_id),
            served_hit_tokens=sum(hits),
        )
        if not prefilled_tokens:
            self.tally("never_scheduled", "Requests that ended before they ran were left out")
            return
        if prefilled_tokens < input_tokens:
            self.tally("prefill_aborted", "Prompts given up midway count as far as they got")
        if packed_ids is None:
            self.tally("missing_block_ids", _UNHASHED)
        self.builder.add(request)
        self._first_ns = min(self._first_ns, request.arrival_ns)

    def _between_resets(self, trace: Trace) -> Prefixes:
        """A reset on any replica counts for all, since a trace doesn't tie requests to them."""
        resets_s = (np.array(self._resets_ns, np.int64) - self._first_ns) / NS_PER_S
        edges = np.unique([0, *np.searchsorted(trace.arrival_s, resets_s), len(trace)])
        seen, sources = [], []
        for start, stop in pairwise(edges):
            part = prefixes_in(trace.tree, trace.last_run[start:stop], trace.blocks[start:stop])
            seen.append(part.blocks)
            sources.append(np.where(part.request == NO_REQUEST, NO_REQUEST, part.request + start))
        return Prefixes(np.concatenate(seen), np.concatenate(sources))


def _time_ns(fields: Fields, key: str) -> int:
    return fields.count(key, highest=MAX_TIME_NS // _NS_PER_US) * _NS_PER_US


READER = RecordingReader
