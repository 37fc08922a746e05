"""Compares the answers with the truth, for leaks that were planted."""

import json
import shutil
from pathlib import Path

from run_kit import route


def names_plant(held_by, words, answer, said):
    """Whether an answer has the right holder, though not the best link to cut."""
    return answer == held_by and words[0].lstrip("!") in said


def marks(run, python, holders, function, *flags, slack=0, **settings):
    """Returns the wrong answers, and those of them that invent a holder."""
    shutil.copy(Path(__file__).with_name("planting.py"), run.folder)
    settings = {name: str(value) for name, value in settings.items()}
    findings = run(*flags, f"planting.py:{function}", python=python, env={**holders, **settings}).leaks()
    truth = json.loads((run.folder / "truth.json").read_text())
    assert len(truth) == int(settings["COUNT"])
    by_size = {finding["bytes"] - extra: finding for finding in findings for extra in range(slack + 1)}
    wrong = []
    for size, (held_by, words) in truth.items():
        finding = by_size.get(int(size), {"held_by": None, "paths": [], "what": "", "allocated_at": []})
        stack = [frame["function"] for frame in finding["allocated_at"]]
        said = " ".join([finding["what"], *map(route, finding["paths"]), *stack])
        if finding["held_by"] != held_by or not all(word in said for word in words):
            wrong.append((size, held_by, words, finding["held_by"], said))
    # A plant that went into another's finding makes that one's size wrong too, so none can hide.
    sizes = {int(size) + extra for size in truth for extra in range(slack + 1)}
    strays = [each for each in findings if each["bytes"] not in sizes and each["held_by"] != "unknown"]
    invented = [each for each in wrong if each[3] in ("root", "cycle") and not names_plant(*each[1:])]
    return wrong, invented + strays


def test_two_thousand_objects(run, python, holders):
    # From 3.15 a bytearray keeps its data in a bytes object, which has a header.
    wrong, invented = marks(run, python, holders, "objects", "--check=release", slack=32, SEED=1, COUNT=2000)
    assert invented == []
    assert len(wrong) <= 20, wrong[:5]


def test_raw_blocks_of_like_size_are_told_apart_by_their_stacks(run, python, holders):
    assert marks(run, python, holders, "blocks", "--steps=300", SEED=2, COUNT=40, LOSE=1) == ([], [])


def test_autograd(run, torch_python, holders):
    # Each plant also keeps a scalar or two.
    wrong, invented = marks(
        run, torch_python, holders, "tensors", "--check=release", slack=8, SEED=3, COUNT=300, TORCH=1
    )
    assert invented == []
    assert len(wrong) <= 3, wrong[:5]
