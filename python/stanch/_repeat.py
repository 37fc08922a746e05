"""Checks a function by calling it again and again, with this process as its own supervisor."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from stanch import _births, _checks, _host, _native, _report
from stanch._inventory import Buffer, Inventory
from stanch._report import Json
from stanch._trial import Keepers, Trial

TOLERANCE = 256


def watch(
    call: Callable[[], None],
    name: str,
    checks: Sequence[str],
    steps: int | None = None,
    seconds: float | None = None,
    tolerance: int = TOLERANCE,
) -> Json:
    """Without the ledger the report is of what Python can see, and does not say so."""
    settings = {"checks": checks, "tolerance": tolerance, "steps": steps, "seconds": seconds}
    if not _native.has_ledger():
        return _watch_without_ledger(call, f"a call of {name}", settings)
    meter = _native.Meter.local(json.dumps(settings))
    try:
        _checks.run(meter, call, name, checks)
        meter.finish()
        report: Json = json.loads(meter.conclude())
        return report
    finally:
        _births.restore_stacks()


def _watch_without_ledger(call: Callable[[], None], step: str, settings: Json) -> Json:
    checks = settings["checks"]
    findings: list[Json] = []
    doubts: list[str] = []
    steps = 0
    # As with the ledger, release has the first call, which is also the warm-up for cycles.
    for check in ("release", "cycles")[: 2 if "cycles" in checks else int("release" in checks)]:
        trial = Trial({check}.intersection(checks), Keepers(), includes_old=check == "cycles")
        trial.start()
        try:
            call()
        except BaseException:
            trial.abandon()
            raise
        found, doubted = trial.finish()
        findings, doubts, steps = findings + found, doubts + doubted, steps + 1
    grown: Json = {"steps": steps, "series": [], "forecast": None, "notes": []}
    if "growth" in checks:
        inventory = Inventory()

        def take(birth: int) -> list[Buffer]:
            _host.collect()
            return inventory.take(birth)

        take(0)
        grown = json.loads(
            _native.tally_growth(json.dumps({**settings, "checks": ["growth"]}), step, call, take)
        )
        findings += grown["findings"]
        doubts += grown["notes"][:1] if grown["verdict"] == "inconclusive" else []
    report = _report.assemble(checks, findings, doubts, grown["notes"])
    return {**report, "step": step, **{key: grown[key] for key in ("steps", "series", "forecast")}}
