"""Time one libcachesim replay. This runs under the peers' interpreter, which may lack kvtune.

Usage: libcachesim_child.py ORACLE_GENERAL_FILE CACHE_CLASS CAPACITY_BLOCKS
"""

import json
import sys
import time

import libcachesim

_HASHPOWER = 18  # a hash table in proportion to 64,000 blocks; the default is 24


def main() -> None:
    path, cache_class, capacity_blocks = sys.argv[1:]
    reader = libcachesim.TraceReader(path, libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    cache = getattr(libcachesim, cache_class)(cache_size=int(capacity_blocks), hashpower=_HASHPOWER)
    started = time.perf_counter()
    miss_ratio, _ = cache.process_trace(reader)
    elapsed_s = time.perf_counter() - started
    hit_blocks = round((1 - miss_ratio) * reader.get_num_of_req())
    print(json.dumps({"elapsed_s": elapsed_s, "hit_blocks": hit_blocks}))


if __name__ == "__main__":
    main()
