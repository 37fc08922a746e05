"""Finds the steps of a program that was not written for stanch.

A better sort of step replaces a worse one as soon as it shows itself, and the count starts again.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from stanch import _clock, _events, _host
from stanch._events import START
from stanch._loops import Loop, loops_of, offsets_of_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType

    from stanch._native import Meter

RANKS = ("time", "loop", "module", "optimizer", "batch", "explicit")

# By the function's name: its file, the sort of step, what to call it, and how many calls prove it.
TORCH_STEPS = {
    "_call_impl": ("/torch/nn/modules/module.py", "module", "a call of the outermost module", 4),
    "_optimizer_step_code": ("/torch/optim/optimizer.py", "optimizer", "an optimizer step", 1),
    "fetch": ("/torch/utils/data/_utils/fetch.py", "batch", "a batch of a DataLoader worker", 1),
}
FIRST_LOOP_ROUNDS = 4
OTHER_LOOP_ROUNDS = 16
# Generated code would otherwise be kept alive without end.
MOST_CODE_OBJECTS = 4096
IDLE_SECONDS = 2.0


class Finder:
    def __init__(self, meter: Meter, step_at: str | None, role: Callable[[], str]) -> None:
        self._meter = meter
        self._step_at = step_at
        self._role = role
        self._events = _events.listener(meter, self)
        self._clock = _clock.Clock(self._tick)
        self._thread = _thread.get_ident()
        self._stepping = "time"
        self._is_stepped_by_hand = False
        self._loops: dict[int, list[Loop]] = {}
        # The loop whose rounds are the steps, after the loops that it runs inside.
        self._nest: list[Loop] = []
        self._calls: dict[CodeType, int] = {}
        self._began = self._last_progress = time.monotonic()
        self._seen_steps: int | None = 0

    def start(self) -> None:
        self._meter.begin("time", _clock.TICK, self._role())
        self._events.start(in_all_threads=self._step_at is not None)
        # A fork goes on inside calls that have started already.
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            self.meet(frame.f_code)
            frame = frame.f_back
        if self._step_at is None:
            self._clock.start()

    def stop(self) -> None:
        self._events.stop()
        self._clock.stop()
        self._clock.wait()

    def before_fork(self) -> None:
        self._clock.before_fork()

    def explicit_step(self) -> None:
        if not self._is_stepped_by_hand and self._step_at is None:
            self._is_stepped_by_hand = self._begin("explicit", "a call of stanch.step()")
            self._events.stop()
        if self._is_stepped_by_hand:
            self._meter.step()

    def meet(self, code: CodeType) -> bool:
        """Set the sites of a code object that is about to run. True if some lie past its start."""
        file = code.co_filename
        torch_step = TORCH_STEPS.get(code.co_name)
        if (
            torch_step
            and file.endswith(torch_step[0])
            and (self._step_at is None or torch_step[1] == "batch")
        ):
            is_worker = self._role().startswith("DataLoader")
            if self._outranked_by(torch_step[1]) or self._stepping == torch_step[1]:
                if is_worker == (torch_step[1] == "batch"):
                    self._hear_calls(code)
            return False
        if self._step_at is not None:
            return self._meet_chosen(code, self._step_at)
        if self._outranked_by("module") and _host.is_own_code(file) and len(self._loops) < MOST_CODE_OBJECTS:
            loops = self._loops.get(id(code)) or loops_of(code)
            for loop in loops:
                self._events.sites.set(code, loop.start, False)
            if loops:
                self._loops[id(code)] = loops
                self._events.hear_loops(code)
            return bool(loops)
        return False

    def _hear_calls(self, code: CodeType) -> None:
        self._calls.setdefault(code, 0)
        self._events.sites.set(code, START, False)
        self._events.hear_calls(code)

    def _meet_chosen(self, code: CodeType, place: str) -> bool:
        file, _, last = place.rpartition(":")
        path = "/" + os.path.abspath(code.co_filename).lstrip("/")
        module = file if file.endswith(".py") else file.replace(".", "/") + ".py"
        if file and not path.endswith("/" + os.path.normpath(module).lstrip("/")):
            return False
        if last.isdigit():
            if offsets_of_line(code, int(last)):
                self._calls.setdefault(code, 0)
                self._events.step_at_line(code, int(last), False)
            return code in self._calls
        # Before 3.11 a code object does not know its class.
        name = getattr(code, "co_qualname", ".".join([*last.split(".")[-2:-1], code.co_name]))
        names = (
            f".{name}",
            f"{path.removesuffix('.py').replace('/', '.')}.{getattr(code, 'co_qualname', code.co_name)}",
        )
        if any(known.endswith(f".{last}") for known in names):
            self._hear_calls(code)
        return False

    def reach(self, code: CodeType, position: int) -> None:
        """The workload is at a site that is not a step yet."""
        torch_step = TORCH_STEPS.get(code.co_name) if position == START else None
        if torch_step and code.co_filename.endswith(torch_step[0]):
            self._reach_torch(code, *torch_step[1:])
        elif self._step_at is not None:
            self._reach_chosen(code, position, self._step_at)
        elif self._outranked_by("module") and _thread.get_ident() == self._thread:
            self._reach_loop(next(loop for loop in self._loops[id(code)] if loop.start == position))
        else:
            self._events.sites.set(code, position, None)

    def _reach_torch(self, code: CodeType, stepping: str, name: str, proof: int) -> None:
        self._calls[code] += 1
        if self._calls[code] >= proof and self._outranked_by(stepping):
            self._begin(stepping, name)
        if self._stepping == stepping:
            self._events.sites.set(code, START, True)
            if stepping == "optimizer":
                self._events.keep_only_optimizer()
            self._meter.step()
        elif not self._outranked_by(stepping):
            self._events.sites.set(code, START, None)

    def _reach_chosen(self, code: CodeType, position: int, place: str) -> None:
        name = f"a call of {place}" if position == START else f"a pass of {place}"
        if self._stepping == "explicit" or (self._stepping != "batch" and self._begin("explicit", name)):
            self._events.sites.set(code, position, True)
            self._meter.step()

    def _reach_loop(self, loop: Loop) -> None:
        loop.rounds += 1
        if loop.rounds < (OTHER_LOOP_ROUNDS if self._nest else FIRST_LOOP_ROUNDS):
            return
        nest = [*self._loops_around(sys._getframe(2), loop), loop]
        if self._nest and nest[0] is self._nest[0] and len(nest) >= len(self._nest):
            # Inside or beside the loop that is counted already.
            self._events.sites.set(loop.code, loop.start, None)
        elif self._begin(
            "loop", f"a round of the loop at {os.path.basename(loop.code.co_filename)}:{loop.line}"
        ):
            self._nest = nest
            self._events.sites.set(loop.code, loop.start, True)

    def _loops_around(self, frame: FrameType | None, inner: Loop) -> list[Loop]:
        """Outermost first."""
        own = self._loops[id(inner.code)]
        around = [loop for loop in own if loop.start < inner.start and inner.end <= loop.end]
        while frame is not None and (frame := frame.f_back) is not None:
            around[:0] = [loop for loop in self._loops.get(id(frame.f_code), ()) if loop.holds(frame)]
        return around

    def _outranked_by(self, stepping: str) -> bool:
        return RANKS.index(stepping) > RANKS.index(self._stepping)

    def _begin(self, stepping: str, name: str) -> bool:
        if not self._meter.begin(stepping, name, self._role()):
            # The clock is in the middle of a report, and a quick loop could be over before it ends.
            self._clock.wait()
            if not self._meter.begin(stepping, name, self._role()):
                return False
        if self._nest:
            # It may be run again later, as the main loop after all.
            former = self._nest[-1]
            former.rounds = 0
            self._events.sites.set(former.code, former.start, False)
            self._nest = []
        for code in self._calls:
            torch_step = TORCH_STEPS.get(code.co_name)
            if self._step_at is None and torch_step and torch_step[1] == self._stepping:
                self._events.sites.set(code, START, None)
        self._stepping = stepping
        self._began = self._last_progress = time.monotonic()
        if not self._outranked_by("module"):
            self._clock.stop()
        return True

    def _tick(self) -> None:
        if self._stepping == "time":
            self._meter.step()
            return
        now, steps = time.monotonic(), self._meter.steps
        if steps != self._seen_steps:
            self._seen_steps, self._last_progress = steps, now
        busy = self._last_progress - self._began
        # The loop was only the start-up of a service.
        if now - self._last_progress > max(IDLE_SECONDS, busy) and self._stepping == "loop":
            self._begin("time", _clock.TICK)
