"""Gathers the results of all tests, from this process or from xdist's workers, into one report."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from stanch._pytest_settings import Settings

if TYPE_CHECKING:
    from stanch._report import Json
    from stanch._suite import Suite

NO_VERDICT = 125


class Summary:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._suite: Suite | None = None
        self._report: Json | None = None
        self._errors: list[str] = []
        self._has_missed_tests = False

    def _opened(self) -> Suite:
        if self._suite is None:
            from stanch._suite import Suite

            self._suite = Suite(self._settings.baseline(), self._settings.remedy)
        return self._suite

    def pytest_report_header(self) -> list[str]:
        checks = ", ".join(self._settings.checks) or "marked tests only"
        return [f"stanch: {checks}"] if self._settings.is_on else []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = getattr(report, "stanch", None)
        if result is not None:
            self._opened().add(report.nodeid, result)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_missed_tests |= report.failed

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        has_run = session.testscollected > 0 and not self._config.getoption("collectonly")
        if self._suite is None and not (self._settings.is_on and (has_run or self._settings.outputs)):
            return
        from stanch import _native

        suite = self._opened()
        target = " ".join(["pytest", *self._config.args])
        try:
            self._report = suite.conclude(target, self._is_whole(session))
        except OSError as error:
            self._errors.append(str(error))
        for form, path in self._settings.outputs.items() if self._report else ():
            try:
                _native.write_report(json.dumps(self._report), form, path)
            except OSError as error:
                self._errors.append(str(error))
        if session.exitstatus == pytest.ExitCode.OK and (self._errors or suite.is_undecided()):
            session.exitstatus = NO_VERDICT

    def _is_whole(self, session: pytest.Session) -> bool:
        """Whether an entry of the baseline that was not found can be taken to be gone."""
        narrowing = ("keyword", "markexpr", "deselect", "lf", "stepwise", "ignore", "ignore_glob")
        has_ended_well = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        is_stopped = session.shouldfail or session.shouldstop or self._has_missed_tests or not has_ended_well
        # What the configuration always leaves out is no part of the suite.
        given = self._config._parser.parse_known_args(
            [str(word) for word in self._config.invocation_params.args]
        )
        if is_stopped or any(getattr(given, option, None) for option in narrowing):
            return False
        if any("::" in argument for argument in self._config.args):
            return False
        named = {
            Path(self._config.invocation_params.dir, argument).resolve() for argument in self._config.args
        }
        patterns = self._config.getini("python_files")
        beside = (
            other for path in named if path.is_file() for glob in patterns for other in path.parent.glob(glob)
        )
        return all(other in named for other in beside)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is None and not self._errors:
            return
        from stanch import _native

        terminalreporter.section("stanch")
        if self._report is not None:
            form = "colour" if terminalreporter.hasmarkup else "text"
            # The count below says it better than steps would.
            terminalreporter.write(_native.render(json.dumps({**self._report, "step": "", "steps": 0}), form))
            count = self._report["steps"]
            terminalreporter.line(f"  {count:,} test{' was' if count == 1 else 's were'} checked.")
        for error in self._errors:
            terminalreporter.line(f"stanch: {error}", red=True)
