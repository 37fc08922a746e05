"""`check`, `released` and `no_cycles`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import TracebackType

from stanch import _checks, _choices, _native, _notebook, _repeat, _report
from stanch._report import LeakError, Report
from stanch._trial import Keepers, Trial

_BLIND = _report.NO_LEDGER.format(remedy=_report.USE_EXEC)


def check(
    function: Callable[[], object],
    /,
    checks: str | Iterable[str] = "growth",
    *,
    steps: int | None = None,
    seconds: float | None = None,
    tolerance: int = _repeat.TOLERANCE,
) -> Report:
    """Call `function` once a step, and report as `stanch run` does.

    `checks` names any of growth, release and cycles. Without `steps` or `seconds` the function is
    called until the evidence decides. Growth of up to `tolerance` bytes a step, in small items, is
    only a note. The function may be async. Whatever it raises is passed on.
    """
    checks = _choices.parse(checks)
    if not callable(function):
        raise TypeError(f"expected a function to call, and not a {type(function).__name__}")
    if steps is not None and (type(steps) is not int or steps < 1):
        raise ValueError(f"steps must be a whole number above zero, and not {steps!r}")
    if seconds is not None and not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be above zero, and not {seconds!r}")
    if type(tolerance) is not int or tolerance < 0:
        raise ValueError(f"tolerance must be a whole number of bytes, and not {tolerance!r}")
    name = str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]
    call = _checks.Caller(function)
    try:
        report = _repeat.watch(call, name, checks, steps, seconds, tolerance)
    finally:
        call.close()
    notes = [note.replace("--check release", 'checks="release"') for note in report["notes"]]
    report["notes"] = [note.replace("--check cycles", 'checks="cycles"') for note in notes]
    if not _native.has_ledger():
        is_clean = report["verdict"] == "clean"
        report["verdict"] = "inconclusive" if is_clean else report["verdict"]
        report["notes"].insert(0 if is_clean else len(notes), "No leak was found. " * is_clean + _BLIND)
    report["findings"] = [_notebook.retell(finding) for finding in report["findings"]]
    return Report({**report, "target": name})


def released() -> AbstractContextManager[None, None]:
    """Raise `LeakError` if payload that is made in the `with` block is still alive after it.

    Payload is tensor storage, and any other buffer of 128 KiB or more. Variables that the block
    assigns count as holders, so delete them in it or call a function.
    """
    return _Block("release")


def no_cycles() -> AbstractContextManager[None, None]:
    """Raise `LeakError` if the `with` block drops payload that only the cyclic collector can free."""
    return _Block("cycles")


class _Block:
    def __init__(self, check: str) -> None:
        self._check = check
        self._trials: list[Trial] = []

    def __enter__(self) -> None:
        trial = Trial({self._check}, Keepers(), includes_old=self._check == "cycles")
        trial.start()
        self._trials.append(trial)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        if kind is not None:
            return self._trials.pop().abandon()
        findings, doubts = self._trials.pop().finish()
        notes = [] if _native.has_ledger() else [_BLIND]
        if findings:
            findings = [_notebook.retell(finding) for finding in findings]
            raise LeakError(Report(_report.assemble([self._check], findings, doubts, notes)))
        if doubts:
            raise RuntimeError(doubts[0])
        if notes:
            warnings.warn(f"No leak was found. {_BLIND}", RuntimeWarning, stacklevel=2)
