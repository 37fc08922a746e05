"""The life of stanch in one watched process: its start, its forks and its end.

This runs before the workload, so it imports almost nothing that the interpreter has not loaded.
"""

from __future__ import annotations

import atexit
import os
import sys

from stanch._native import Meter
from stanch._steps import Finder

_folder = ""
_meter: Meter | None = None
_finder: Finder | None = None


def start(folder: str) -> None:
    global _folder
    _folder = folder
    # A program finds its own steps, and so do the children of a function that stanch calls.
    _watch(is_forked=False, finds_steps=os.environ.pop("STANCH_DRIVEN", None) is None)
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
    atexit.register(_finish)


def meter() -> Meter:
    if _meter is None:
        raise SystemExit("stanch could not start in this interpreter")
    return _meter


def explicit_step() -> None:
    if _finder is not None:
        _finder.explicit_step()


def _watch(is_forked: bool, finds_steps: bool) -> None:
    global _meter, _finder
    _meter = Meter(os.path.join(_folder, "socket"), is_forked)
    if finds_steps:
        _finder = Finder(_meter, os.environ.get("STANCH_STEP_AT"), _role)
        _finder.start()


def _role() -> str:
    workers = sys.modules.get("torch.utils.data._utils.worker")
    worker = getattr(workers, "_worker_info", None)
    if worker is not None:
        return f"DataLoader worker {worker.id}"
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return f"rank {os.environ['RANK']}"
    return "main" if os.environ.get("STANCH_PID") == str(os.getppid()) else "child"


def _before_fork() -> None:
    if _finder is not None:
        _finder.before_fork()


def _after_fork() -> None:
    from stanch import _host

    _host.is_forked = True
    if _finder is not None:
        _finder.stop()
    _watch(is_forked=True, finds_steps=True)


def _finish() -> None:
    if _finder is not None:
        _finder.stop()
    meter().finish()
