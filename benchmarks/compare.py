"""Client CPU of llmbay beside the official SDKs, in one run against a loopback server.

Each figure is the median of the rounds, which take the clients in turn. A ratio is the best
SDK configuration's cost over llmbay's, async against async and sync against sync.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
PEERS = {"llmbay_async": ["sdk_async", "sdk_aiohttp_async"], "llmbay_sync": ["sdk_sync"]}
FLOOR = "transport_async"


def collect(options, bytecode):
    runs = {name: [] for ours, peers in PEERS.items() for name in (ours, *peers)}
    if options.suite == "core":
        runs[FLOOR] = []
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = bytecode
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "server.py"], **pipes) as server:
        urls = server.stdout.readline()

        def work(name, suite, scale):
            python = options.llmbay if name in (*PEERS, FLOOR) else options.sdks
            command = [python, HERE / "worker.py", name, suite, urls, str(scale)]
            return json.loads(subprocess.check_output(command, env=environment))

        for name in runs:
            work(name, "core", 0.05)  # compiles the bytecode, which users have cached
        for name in [*runs] * options.rounds:
            runs[name].append(work(name, options.suite, options.scale))
    return {
        name: {k: statistics.median(r[k] for r in rs) for k in rs[0]} for name, rs in runs.items()
    }


def show(table):
    print("| Workload | llmbay async | SDK async | Ratio | llmbay sync | SDK sync | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for workload in table["llmbay_async"] | table["llmbay_sync"]:
        cells = []
        for ours, peers in PEERS.items():
            if workload not in table[ours]:
                cells += [""] * 3
                continue
            mine = table[ours][workload]
            best = min(table[peer][workload] for peer in peers if workload in table[peer])
            cells += [f"{cost:,.{1 if cost < 100 else 0}f}" for cost in (mine, best)]
            cells.append(f"**{best / mine:.2f}**")
        print(f"| {' | '.join([workload, *cells])} |")
    for workload, cost in table.get(FLOOR, {}).items():
        best = min(table[peer][workload] for peer in PEERS["llmbay_async"])
        print(f"The transport alone, {workload}: {cost:,.1f}, a ratio of {best / cost:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["core", "protocols", "wide"])
    parser.add_argument("--llmbay", default=sys.executable, help="a Python that has llmbay")
    parser.add_argument("--sdks", default=sys.executable, help="a Python that has the SDKs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with tempfile.TemporaryDirectory() as bytecode:
        show(collect(options, bytecode))


if __name__ == "__main__":
    main()
