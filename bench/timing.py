"""What the benchmarks share: interleaved rounds, and tables of their medians."""

import os
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

BENCH = Path(__file__).resolve().parent
MIB = 1 << 20
Figures = dict[str, float]


def run(command: Sequence[object], statuses: Sequence[int] = (0,), **settings: object) -> tuple[str, float]:
    """Returns what the command printed, and the seconds that it took."""
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        # Without cached bytecode, each import of torch compiles it again.
        "PYTHONDONTWRITEBYTECODE": "",
        **{key: str(value) for key, value in settings.items()},
    }
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode not in statuses:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout, time.perf_counter() - start


def interleave(rounds: int, contenders: dict[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """The median of each figure. Taking turns spreads the machine's moods over all contenders."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            for figure, value in contenders[name]().items():
                samples[name][figure].append(value)
    return {
        name: {figure: statistics.median(values) for figure, values in figures.items()}
        for name, figures in samples.items()
    }
