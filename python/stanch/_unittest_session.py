"""The checks of one process's `unittest` tests."""

from __future__ import annotations

import os
import sys
import unittest
from collections.abc import Callable, Mapping
from typing import Any, TextIO

from stanch import _births, _choices, _suite
from stanch._report import LeakError, Report
from stanch._rings import Precedents
from stanch._trial import Keepers, Trial

_REMEDY = "To see everything, and far sooner, run the tests under `stanch exec`."


class Session:
    def __init__(self, environment: Mapping[str, str]) -> None:
        path = environment.get("STANCH_BASELINE")
        is_updated = environment.get("STANCH_UPDATE_BASELINE", "") not in ("", "0")
        try:
            if is_updated and not path:
                raise OSError("STANCH_UPDATE_BASELINE needs STANCH_BASELINE")
            names = environment["STANCH_CHECK"]
            self._checks = _choices.parse("cycles" if names == "1" else names)
            self._baseline = _suite.Baseline(os.path.abspath(path) if path else None, is_updated)
        except ValueError as error:
            raise SystemExit(f"stanch: STANCH_CHECK: {error}") from None
        except OSError as error:
            raise SystemExit(f"stanch: {error}") from None
        self._suite = _suite.Suite(self._baseline, _REMEDY)
        self._precedents = Precedents(self._baseline.accepts)
        self._is_repeating = False

    def run(self, case: Any, run: Callable[[Any], Any], result: Any) -> Any:
        checks = self._checks if case.stanch_checks is None else case.stanch_checks
        # `pytest --stanch` may be checking this test already.
        if not checks or self._is_repeating or _births.is_any_open():
            return run(result)
        checks = _choices.parse(checks)
        result = case.defaultTestResult() if result is None else result
        attributes = set(vars(case))
        self._precedents.test = case.id()
        trial = Trial(checks, _keepers(case, result), precedents=self._precedents)
        is_open = True

        # Only here is it known that the test, its tearDown and its cleanups have all passed.
        def on_success(test: unittest.TestCase) -> object:
            nonlocal is_open
            if test is not case:
                return add_success(test)
            is_open = False
            # The suite is about to drop the case, and with it what setUp made.
            for name in [name for name in vars(case) if name not in attributes and not name.startswith("_")]:
                del vars(case)[name]
            failure = self._judge(case, checks, trial)
            if failure is None:
                return add_success(test)
            try:
                raise failure
            except LeakError:
                return result.addFailure(test, sys.exc_info())

        add_success, was_patched = result.addSuccess, "addSuccess" in vars(result)
        trial.start()
        result.addSuccess = on_success
        try:
            return run(result)
        finally:
            if was_patched:
                result.addSuccess = add_success
            else:
                del result.addSuccess
            if is_open:
                trial.abandon()

    def _judge(self, case: Any, checks: tuple[str, ...], trial: Trial) -> LeakError | None:
        outcome = _suite.result(checks, *trial.finish())
        if "growth" in checks:
            self._is_repeating = True
            try:
                _suite.add_growth(
                    outcome, lambda: _repeat(case), case.id(), ["/_pytest/", "/unittest/runner"]
                )
            finally:
                self._is_repeating = False
        self._suite.add(case.id(), outcome)
        report = _suite.failure(outcome, self._baseline, _REMEDY)
        return None if report is None else LeakError(Report(report))

    def summarise(self, pid: int, stream: TextIO) -> None:
        if os.getpid() == pid and len(self._suite) > 0:
            # One process is rarely the whole suite, so it cannot tell which entries are gone.
            report = self._suite.conclude(" ".join(sys.argv), is_whole=False, lists_gone=False)
            print(f"\nstanch: {Report(report)}", file=sys.stderr if stream.closed else stream)


def _keepers(case: unittest.TestCase, result: object) -> Keepers:
    # What setUpClass made is a fixture of wider scope.
    shared = [value for kind in type(case).__mro__ for value in _made_by_set_up(kind)]
    classes = ["_pytest.", "warnings.WarningMessage", "_py_warnings.WarningMessage"]
    return Keepers([case, result, sys.stdout, sys.stderr, *shared], classes)


def _made_by_set_up(kind: type) -> list[object]:
    is_own = kind.__module__ not in ("builtins", "unittest.case", "stanch")
    return [value for name, value in vars(kind).items() if is_own and not name.startswith("__")]


def _repeat(case: Any) -> None:
    result = unittest.TestResult()
    type(case)(case._testMethodName).run(result)
    for _, text in result.errors + result.failures + result.skipped:
        raise _suite.RepeatError(text.strip().splitlines()[-1].rstrip("."))


# Keeps these frames out of unittest's tracebacks.
__unittest = True
