"""Time and peak memory of `stanch show` against `pickle.load`, on a large CUDA snapshot.

The snapshot is synthetic, in the layout that torch writes: a training loop with mixed C++ and Python
stacks, in which every event has its own list of shared frames. Making it takes about 3 GB of memory.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SITES = 400
LEAK = 1 << 20
STATE = "active_allocated"


def make_snapshot(steps: int) -> Record:
    chance = random.Random(0)
    native = [{"name": f"at::native::op{n}(at::Tensor&)", "filename": "??", "line": 0} for n in range(500)]
    python = [{"name": "forward", "filename": f"model/layer{n}.py", "line": n + 1} for n in range(200)]
    stacks = [chance.sample(native, 40) + chance.sample(python, 20) for _ in range(SITES + 1)]
    sizes = [512 * chance.randrange(1, 50_000) for _ in range(SITES)] + [LEAK]
    events: list[Record] = []
    annotations: list[Record] = []
    segments: list[Record] = []

    def now() -> int:
        return 1_776_000_000_000_000 + len(events)

    def record(action: str, site: int, slot: int) -> None:
        where = {"action": action, "addr": (1 << 46) + (slot << 25), "size": sizes[site], "stream": 0}
        events.append({**where, "time_us": now() + 1, "compile_context": "N/A", "frames": list(stacks[site])})

    for step in range(steps):
        for site in range(SITES):
            record("alloc", site, site)
        record("alloc", SITES, SITES + step)
        for site in reversed(range(SITES)):
            record("free_requested", site, site)
            record("free_completed", site, site)
        block = {"size": LEAK, "requested_size": LEAK, "state": STATE, "frames": list(stacks[SITES])}
        segments.append({"device": 0, "total_size": LEAK, "blocks": [block]})
        annotations.append({"stage": "END", "name": "Optimizer.step#SGD.step", "device": 0, "time_us": now()})
    return {"segments": segments, "device_traces": [events], "external_annotations": annotations}


def write_snapshot(path: Path, megabytes: int) -> None:
    few, more = (len(pickle.dumps(make_snapshot(steps), protocol=4)) for steps in (10, 20))
    with path.open("wb") as file:
        pickle.dump(make_snapshot(max(4, megabytes * 10**7 // (more - few) + 1)), file, protocol=4)


def measure(command: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} failed with status {process.returncode}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stanch", default="stanch", help="a release build")
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        snapshot, summary = Path(folder, "snapshot.pickle"), Path(folder, "summary.json")
        # A child inherits its parent's peak memory, so this process must stay small.
        writer = multiprocessing.Process(target=write_snapshot, args=(snapshot, options.megabytes))
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit("the snapshot could not be made")

        # Python is not charged for freeing what it loaded.
        load = "import gc, os, pickle, sys; {}; kept = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
        commands = {
            "stanch show": [options.stanch, "show", "--json", str(summary)],
            "pickle.load": [sys.executable, "-c", load.format("pass")],
            "pickle.load, gc off": [sys.executable, "-c", load.format("gc.disable()")],
        }
        rounds = [
            {name: measure([*command, str(snapshot)]) for name, command in commands.items()}
            for _ in range(options.rounds)
        ]
        if json.loads(summary.read_text())["growth"][0]["bytes"] != LEAK:
            sys.exit("stanch did not find the planted growth")
        size = snapshot.stat().st_size / 1e6

    print(f"{size:.0f} MB, Python {sys.version.split()[0]}, medians of {options.rounds} interleaved rounds")
    for name in commands:
        walls, cpus, peaks = zip(*(measured[name] for measured in rounds), strict=True)
        wall, cpu, peak = map(statistics.median, (walls, cpus, peaks))
        spread = f"({min(walls):.2f} to {max(walls):.2f})"
        print(f"{name:<20} {wall:6.2f} s {spread:<17} {cpu:6.2f} s of CPU {peak:6.0f} MB at peak")


if __name__ == "__main__":
    main()
