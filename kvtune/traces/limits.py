"""Bounds on input, far above real use, past which a file is taken to be broken."""

from kvtune.units import SECONDS_PER_DAY

MAX_RECORD_BYTES = 256 * 2**20
MAX_REQUEST_TOKENS = 100_000_000
MAX_REQUEST_BLOCKS = 10_000_000
MAX_JSON_DEPTH = 200
MAX_TITLE_LINES = 50
MAX_BLOCK_TOKENS = 2**20
MAX_SUBAGENT_DEPTH = 32
MAX_SPAN_S = 3650 * SECONDS_PER_DAY
MAX_TIME_NS = 2**62  # as an epoch time, the year 2116; two such times differ by less than 2^63
MAX_SHAPED_REQUESTS = 20_000_000  # that --users may make
