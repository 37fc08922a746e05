"""Time inside the steps and peak RSS: alone, and under stanch, memray and tracemalloc."""

import argparse
import json
import sys
from functools import partial

from timing import BENCH, MIB, Figures, interleave, run

STEPS = {"train_mlp": 1000, "train_transformer": 60, "pure_python": 600}


def measure(tool: str, workload: str) -> Figures:
    steps, script = STEPS[workload], BENCH / "timed_steps.py"
    command = [sys.executable, script, tool]
    if tool == "stanch":
        command = ["stanch", "run", "--python", sys.executable, f"--steps={steps}", f"{script}:step"]
    return json.loads(run(command, WORKLOAD=workload, STEPS=steps)[0].splitlines()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tools", nargs="+", default=["stanch", "memray", "tracemalloc"])
    parser.add_argument("--workloads", nargs="+", default=list(STEPS))
    options = parser.parse_args()
    for workload in options.workloads:
        tools = ["alone", *options.tools]
        medians = interleave(options.rounds, {tool: partial(measure, tool, workload) for tool in tools})
        alone = medians["alone"]
        for tool, own in medians.items():
            time = f"{own['seconds']:6.2f} s {own['seconds'] / alone['seconds']:5.2f}x"
            memory = f"{own['rss'] / MIB:5.0f} MiB {own['rss'] / alone['rss']:5.2f}x"
            print(f"{workload:18} {tool:12} {time}  {memory}", flush=True)


if __name__ == "__main__":
    main()
