"""Takes a workload's steps for overhead.py, and prints the time inside them and the peak RSS."""

import contextlib
import importlib
import json
import os
import resource
import sys
import time

WARM_UP = 3
workload = importlib.import_module(os.environ["WORKLOAD"])
steps = int(os.environ["STEPS"])
taken, seconds = 0, 0.0


def step() -> None:
    global taken, seconds
    start = time.perf_counter()
    workload.step()
    taken += 1
    seconds += (time.perf_counter() - start) * (taken > WARM_UP)
    if taken == steps:
        print(
            json.dumps({"seconds": seconds, "rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024})
        )


if __name__ == "__main__":
    tracker: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if sys.argv[1] == "tracemalloc":
        importlib.import_module("tracemalloc").start()
    elif sys.argv[1] == "memray":
        memray = importlib.import_module("memray")
        tracker = memray.Tracker(destination=memray.FileDestination(os.devnull, True, compress_on_exit=False))
    with tracker:
        for _ in range(steps):
            step()
