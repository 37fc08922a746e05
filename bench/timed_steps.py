"""Takes a workload's steps for overhead.py: one batch for each line that it reads."""

import contextlib
import importlib
import os
import resource
import sys
import time

workload = importlib.import_module(os.environ["WORKLOAD"])
batch, steps = int(os.environ["BATCH"]), int(os.environ["STEPS"])
taken, seconds = 0, 0.0


def step() -> None:
    global taken, seconds
    if taken % batch == 0:
        sys.stdin.readline()
        seconds = 0.0
    start = time.perf_counter()
    workload.step()
    seconds += time.perf_counter() - start
    taken += 1
    if taken % batch == 0:
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)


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
