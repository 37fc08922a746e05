"""What a test runner's checks add up to: each test's failure, the baseline, and the report by cause."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Sequence
from typing import TypedDict

from stanch import _choices, _native, _repeat, _report
from stanch._report import Json

_MOST_NAMED = 3


class Result(TypedDict):
    """Of one test. It is plain data, so that it can travel from an xdist worker."""

    checks: list[str]
    findings: list[Json]
    doubts: list[str]
    has_ledger: bool


class RepeatError(Exception):
    """A test that had passed did not pass again."""


def result(checks: Sequence[str], findings: list[Json], doubts: list[str]) -> Result:
    return Result(checks=list(checks), findings=findings, doubts=doubts, has_ledger=_native.has_ledger())


def add_growth(result: Result, repeat: Callable[[], None], name: str, runner_files: Sequence[str]) -> None:
    """Repeats a test. Growth that is held only by way of the runner's own files is not the test's."""
    try:
        report = _repeat.watch(repeat, name, ["growth"])
    except RepeatError as error:
        result["doubts"].append(f"It cannot be repeated for the growth check: {error}.")
        return

    def is_runners(path: list[Json]) -> bool:
        return any(part in link.get("file", "") for link in path for part in runner_files)

    for finding in report["findings"]:
        if not (finding["paths"] and all(map(is_runners, finding["paths"]))):
            result["findings"].append({**finding, "steps": report["steps"]})
    if report["verdict"] == "inconclusive":
        result["doubts"].append(report["notes"][0])


class Baseline:
    """Sizes vary from test to test, so a cause that is listed is accepted at any size."""

    def __init__(self, path: str | None, is_updated: bool) -> None:
        """Raises OSError, so that a file that will not do is refused before any test runs."""
        self.path, self.is_updated = path, is_updated
        self.entries = [] if path is None else _native.read_baseline(path, is_updated)
        self._accepted = set(self.entries)
        if path is not None and is_updated:
            _native.check_writable(path)

    def accepts(self, finding: Json) -> bool:
        return self.is_updated or _key(finding) in self._accepted


def failure(result: Result, baseline: Baseline, remedy: str) -> Json | None:
    """The report that a test fails with, if it does."""
    new = [_with_short_paths(finding) for finding in result["findings"] if not baseline.accepts(finding)]
    if not new:
        return None
    notes = [] if result["has_ledger"] else [_report.NO_LEDGER.format(remedy=remedy)]
    for test in filter(None, (finding.get("explained_in") for finding in new)):
        notes.append(
            f"The same ring is shown in full for {test}. Run this test alone to see its own tensors."
        )
    report = _report.assemble(result["checks"], new, result["doubts"], notes)
    return {**report, "steps": max(finding.get("steps", 1) for finding in new)}


class Suite:
    def __init__(self, baseline: Baseline, remedy: str) -> None:
        self._baseline = baseline
        self._remedy = remedy
        self._results: dict[str, Result] = {}

    def add(self, test: str, result: Result) -> None:
        """A test that is run again replaces its earlier result."""
        self._results[test] = result

    def __len__(self) -> int:
        return len(self._results)

    def is_undecided(self) -> bool:
        return any(result["doubts"] for result in self._results.values())

    def conclude(self, target: str, is_whole: bool, lists_gone: bool = True) -> Json:
        """Also updates the baseline. Only a run that `is_whole` drops entries from it."""
        results = self._results.values()
        checks = [check for check in _choices.CHECKS if any(check in result["checks"] for result in results)]
        findings, doubts = self._by_cause(), self._doubts()
        found = set(map(_key, findings))
        gone = [entry for entry in self._baseline.entries if entry[0] in checks and entry not in found]
        notes = []
        if self._baseline.path is not None and self._baseline.is_updated:
            drops = is_whole and not doubts
            notes.append(self._update(self._baseline.path, findings, checks if drops else []))
            lead = "Dropped from the baseline" if drops else "Not found, but kept since this run was partial"
        else:
            lead = "In the baseline, but not found in this run"
        notes += [f"{lead}: `{cause}` ({check})." for check, cause in gone if lists_gone]
        new = [finding for finding in findings if not self._baseline.accepts(finding)]
        report = _report.assemble(checks, new, doubts, notes)
        accepted = [finding for finding in findings if self._baseline.accepts(finding)]
        report |= {"steps": len(results), "step": "a test", "target": target, "accepted": accepted}
        return report

    def _by_cause(self) -> list[Json]:
        """`bytes` is the most in any one test, and `total_bytes` the sum over all."""
        causes: dict[tuple[str, str], list[tuple[str, Json]]] = {}
        for test, result in sorted(self._results.items()):
            for finding in result["findings"]:
                causes.setdefault(_key(finding), []).append((test, finding))
        merged = []
        for cases in causes.values():
            cases.sort(key=lambda case: -case[1]["bytes"])
            largest = cases[0][1]
            explained = next((finding for _, finding in cases if "explained_in" not in finding), largest)
            whole = {**_with_short_paths(explained), "bytes": largest["bytes"]}
            whole["what"] = explained["what"] if explained["bytes"] == largest["bytes"] else largest["what"]
            whole["total_bytes"] = sum(finding["total_bytes"] for _, finding in cases)
            whole["tests"] = list(dict.fromkeys(test for test, _ in cases))
            merged.append(whole)
        return sorted(merged, key=lambda finding: (-finding["bytes"], finding["cause"]))

    def _doubts(self) -> list[str]:
        if not self._results:
            return ["No test was checked. stanch checks only the tests that pass."]
        tests: dict[str, list[str]] = {}
        for test, result in sorted(self._results.items()):
            for doubt in result["doubts"][:1]:
                tests.setdefault(doubt, []).append(test)
        doubts = [f"No verdict on {_some_of(names)}. {doubt}" for doubt, names in tests.items()]
        if not all(result["has_ledger"] for result in self._results.values()):
            doubts.append(_report.NO_LEDGER.format(remedy=self._remedy))
        return doubts

    def _update(self, path: str, findings: list[Json], checks: Collection[str]) -> str:
        import fcntl

        # A suite may be many processes, each with its own part to add.
        folder = os.open(os.path.dirname(os.path.abspath(path)), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
        except OSError:
            pass
        try:
            count = _native.update_baseline(path, json.dumps(_report.assemble(checks, findings)))
        finally:
            os.close(folder)
        return f"{_short(path)} now accepts {count} cause{'s' * (count != 1)}."


def _key(finding: Json) -> tuple[str, str]:
    return finding["check"], finding["cause"]


def _some_of(names: list[str]) -> str:
    hidden = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {hidden:,} more" if hidden > 0 else "")


# A test may change the directory, or delete it.
_STARTED_IN = os.path.join(os.getcwd(), "")


def _short(path: str) -> str:
    return path.removeprefix(_STARTED_IN)


def _with_short_paths(finding: Json) -> Json:
    stack = [{**frame, "file": _short(frame["file"])} for frame in finding["allocated_at"]]
    return {**finding, "allocated_at": stack}
