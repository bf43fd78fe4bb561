"""Time `simulate` on one core: an hour of the conversation trace on eight replicas."""

import argparse
import json

from measure import KVTUNE, limit_cores, measure, measure_repeatedly
from report import mebibytes, print_setting, print_table, progress, seconds, verdict

from kvtune.records.choices import RouterName

FLEET = "--model qwen3-32b --tp 2 --replicas 8 --json"
MOST_S, MOST_BYTES = 10, 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation")
    parser.add_argument("--runs", type=int, default=3, help="of each; default: %(default)s")
    arguments = parser.parse_args()
    command = [KVTUNE, "simulate", arguments.conversation, *FLEET.split()]
    print_setting({"Cores used": limit_cores(1), "Options": FLEET})
    measure([*command, "--router", "random"])  # compiles
    rows = []
    for router in RouterName:
        progress(router)
        usage = measure_repeatedly([*command, "--router", router], arguments.runs)
        report = json.loads(usage.stdout)
        runs = 1 + len(report["remedies"]) + len(report["unhelpful_changes"])
        is_met = usage.wall_s < MOST_S and usage.peak_rss_bytes < MOST_BYTES
        used = [seconds(usage.wall_s), mebibytes(usage.peak_rss_bytes)]
        rows.append([router, str(runs), *used, verdict(is_met)])
    target = f"{MOST_S} s and {mebibytes(MOST_BYTES)}"
    print_table(["Router", "Runs, remedies included", "Whole process", "Peak", target], rows)


if __name__ == "__main__":
    main()
