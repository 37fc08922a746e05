"""What the extension asks of Python: collections, devices, and the names of things."""

from __future__ import annotations

import gc
import os
import sys
import time

from stanch._devices import DeviceBlock, DeviceUsage, active_backends

PACKAGE = os.path.dirname(os.path.abspath(__file__))
STANDARD_LIBRARY = [os.path.dirname(os.__file__)]
MOST_COLLECTIONS = 8
THREAD_PATIENCE_SECONDS = 1.0

is_forked = False


def is_own_code(file: str) -> bool:
    installed = "/site-packages/" in file or "/dist-packages/" in file
    return not installed and not file.startswith(("<frozen ", PACKAGE + "/", STANDARD_LIBRARY[0] + "/"))


def is_own_error(error: BaseException) -> bool:
    """Whether stanch failed, rather than a signal handler of the workload's that ran meanwhile."""
    entry = error.__traceback__
    while entry is not None:
        if is_own_code(entry.tb_frame.f_code.co_filename):
            return False
        entry = entry.tb_next
    return True


def can_pause() -> bool:
    return all(backend.can_pause() for backend in active_backends())


def collect() -> None:
    """Collect until nothing more goes. One collection may free what native code then lets go of."""
    # A full collection in a forked worker would copy every page of its parent's heap.
    generation = 1 if is_forked else 2
    for _ in range(MOST_COLLECTIONS):
        if not gc.collect(generation):
            break
    # That cache keeps attribute names alive, so it looks like a slow leak.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def let_threads_finish() -> None:
    """A worker thread hands over its result before it lets go of its job."""
    deadline = time.monotonic() + THREAD_PATIENCE_SECONDS
    quiet_looks = 0
    while quiet_looks < 3 and time.monotonic() < deadline and len(tasks := os.listdir("/proc/self/task")) > 1:
        time.sleep(0.002)
        quiet_looks = quiet_looks + 1 if sum(map(_is_running, tasks)) <= 1 else 0


def _is_running(task: str) -> bool:
    try:
        with open(f"/proc/self/task/{task}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] in (b"R", b"D")
    except OSError:
        return False


def drop_workspaces() -> None:
    for backend in active_backends():
        backend.drop_workspaces()


def allocated_on_devices() -> list[tuple[str, int]]:
    return [level for backend in active_backends() for level in backend.allocated()]


def device_usage() -> list[DeviceUsage]:
    return [usage for backend in active_backends() for usage in backend.usage()]


def device_blocks() -> list[DeviceBlock]:
    return [block for backend in active_backends() for block in backend.blocks()]


def thread_names() -> list[tuple[int, str]]:
    threads = getattr(sys.modules.get("threading"), "_active", {})
    names = [(ident, vars(thread).get("_name")) for ident, thread in list(threads.items())]
    return [(ident, name) for ident, name in names if type(name) is str and name != "MainThread"]
