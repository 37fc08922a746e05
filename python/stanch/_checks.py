"""Makes the three checks on a function, by calling it."""

from __future__ import annotations

import gc

from stanch import _host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    from stanch._native import Meter

LARGE_BUFFER = 128 << 10


class Caller:
    """Calls a plain or async function, and drops what it returns."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._loop: Any = None

    def __call__(self) -> None:
        result: Any = self._function()
        if hasattr(type(result), "__await__"):
            # One loop for all the steps, as in a service.
            if self._loop is None:
                import asyncio

                self._loop = asyncio.new_event_loop()
            self._loop.run_until_complete(_discard(result))
        elif type(result).__name__ in ("generator", "async_generator"):
            raise TypeError("the function is a generator, so calling it runs none of its code")

    def close(self) -> None:
        if self._loop is not None:
            self._loop.close()


async def _discard(awaitable: Any) -> None:
    await awaitable


def _record_payload_stacks(meter: Meter) -> None:
    # A device block is known by the small object on the host that owns it.
    meter.record_stacks(0 if _host.allocated_on_devices() else LARGE_BUFFER)


def run(meter: Meter, call: Callable[[], None], name: str, checks: Collection[str]) -> None:
    if "release" in checks:
        _host.collect()
    meter.begin("driven", f"a call of {name}", "main")
    _record_payload_stacks(meter)
    call()
    if "release" in checks:
        _host.drop_workspaces()
        meter.check_release()
    is_over = meter.step()
    if "cycles" in checks:
        # The first call was the warm-up: imports leave garbage of their own.
        _check_cycles(meter, call)
        is_over = meter.step()
    while "growth" in checks and not is_over:
        call()
        is_over = meter.step()


def _check_cycles(meter: Meter, call: Callable[[], None]) -> None:
    _host.collect()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        _record_payload_stacks(meter)
        call()
        meter.check_cycles()
    finally:
        if was_enabled:
            gc.enable()
