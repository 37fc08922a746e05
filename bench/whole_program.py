"""The whole time of a one-minute training script, alone and under stanch with its report."""

import argparse
import sys
from functools import partial

from timing import BENCH, Figures, interleave, run

SCRIPT = BENCH / "training_script.py"


def measure(is_watched: bool, epochs: int, flags: list[str]) -> Figures:
    runner = ["stanch", "run", "--python", sys.executable] if is_watched else [sys.executable]
    return {"seconds": run([*runner, SCRIPT, epochs, *flags], [int(is_watched and bool(flags))])[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    short, long = (measure(False, epochs, [])["seconds"] for epochs in (1, 7))
    epochs = round(1 + (60 - short) / (long - short) * 6)
    for name, flags in [("healthy", []), ("leaking", ["--leak"])]:
        contenders = {tool: partial(measure, tool == "stanch", epochs, flags) for tool in ("alone", "stanch")}
        alone, watched = (figures["seconds"] for figures in interleave(rounds, contenders).values())
        print(
            f"{name}: {alone:.1f} s alone, {watched:.1f} s under stanch, {watched / alone:.2f}x", flush=True
        )


if __name__ == "__main__":
    main()
