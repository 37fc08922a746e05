"""Explains the payload that any collection frees while a check is open.

A full collection of torch's heap takes longer than most tests. So automatic collections are put off,
which leaves all that a test made in the youngest generation, and only that one is collected.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from itertools import compress
from typing import TYPE_CHECKING

from stanch import _native, _report

if TYPE_CHECKING:
    from stanch._births import Births
    from stanch._report import Json
    from stanch._trial import Keepers

# Not never, since a long loop may depend on the collector. Not `gc.disable()`, which timeit undoes.
_LATE_THRESHOLD = 1 << 17
_ANY_BIRTH = [(0, 0xFFFF)]
_OLDEST = 2


class Precedents:
    """The rings that earlier tests showed, since explaining one takes a fork, which outlasts most tests.

    A ring that fails its test is still explained once for each test function.
    """

    def __init__(self, is_accepted: Callable[[Json], bool]) -> None:
        self.test = ""
        self._is_accepted = is_accepted
        self._findings: dict[int, Json] = {}
        self._shown: dict[tuple[int, str], str] = {}

    def _key(self, signature: int) -> tuple[int, str]:
        return signature, self.test.partition("[")[0]

    def recall(self, signature: int) -> Json | None:
        finding, test = self._findings.get(signature), self._shown.get(self._key(signature))
        if finding is None or (test is None and not self._is_accepted(finding)):
            return None
        return {**finding, "explained_in": test}

    def remember(self, signature: int, findings: list[Json]) -> None:
        # A ring of plain containers is known by its payload's stack, which the signature lacks.
        if len(findings) == 1 and findings[0]["held_by"] == "cycle" and " made " not in findings[0]["cause"]:
            ring = {"what": "tensor storage", "paths": findings[0]["paths"][:1], "allocated_at": []}
            self._findings[signature] = {**findings[0], **ring}
            self._shown[self._key(signature)] = self.test


class Rings:
    def __init__(
        self, births: Births, keepers: Keepers, includes_old: bool, precedents: Precedents | None
    ) -> None:
        self.findings: list[Json] = []
        self.doubts: list[str] = []
        self._births = births
        self._keepers = keepers
        self._includes_old = includes_old
        # Whether a collection has moved some of the objects in question to an older generation.
        self._is_spread = includes_old
        # The addresses of the objects that were young at some collection. Few of a full one's are.
        self._young: set[int] = set()
        self._thresholds = gc.get_threshold()
        self._precedents = precedents
        # What is left to do when the collection that is under way ends.
        self._conclude: Callable[[], list[Json]] | None = None

    def start(self) -> None:
        gc.set_threshold(_LATE_THRESHOLD if self._thresholds[0] else 0)
        gc.callbacks.append(self._on_collection)

    def collect(self) -> None:
        if self._is_worth_a_look() and not self._is_spread:
            gc.collect(0)
        elif self._is_worth_a_look() and (self._includes_old or self._find(_OLDEST) is not None):
            gc.collect()

    def close(self) -> None:
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)
        else:
            self.doubts.append("stanch's entry was removed from gc.callbacks, so it missed the collections.")
        # A threshold that the workload has set since is its own.
        if gc.get_threshold()[0] == _LATE_THRESHOLD:
            gc.set_threshold(self._thresholds[0])

    def _is_worth_a_look(self) -> bool:
        return self._includes_old or self._births.may_be_alive()

    def _find(self, generation: int) -> _native.Garbage | None:
        if not (self._is_spread and generation):
            objects = gc.get_objects(0)
        elif self._includes_old:
            objects = gc.get_objects()
        else:
            self._young.update(map(id, gc.get_objects(0)))
            objects = gc.get_objects()
            objects = list(compress(objects, map(self._young.__contains__, map(id, objects))))
        return _native.Garbage.find(objects, self._keepers)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        conclude, self._conclude = self._conclude, None
        try:
            if phase == "start":
                self._young.update(map(id, gc.get_objects(0)))
                garbage = self._find(info["generation"]) if self._is_worth_a_look() else None
                self._conclude = None if garbage is None else self._prepare(garbage)
            elif conclude is not None:
                self.findings += conclude()
        except Exception as error:
            # The collector would only print it, and the check would pass.
            self.doubts.append(str(error))
        self._is_spread = True

    def _prepare(self, garbage: _native.Garbage) -> Callable[[], list[Json]]:
        precedents = self._precedents
        signature = garbage.signature if self._births.is_in_totals() else None
        if precedents is not None and signature is not None and (known := precedents.recall(signature)):
            return lambda: _sized(known, garbage.freed_tensor_bytes())
        garbage.keep(_ANY_BIRTH if self._includes_old else self._births.spans(), self._births.buffers())

        def explain() -> list[Json]:
            findings = _report.read_findings(garbage.explain(self._births.unrecorded()))
            if precedents is not None and signature is not None:
                precedents.remember(signature, findings)
            return findings

        return explain


def _sized(finding: Json, size: int) -> list[Json]:
    return [{**finding, "bytes": size, "total_bytes": size}] if size else []


class Upkeep:
    """Empties the youngest generation before a test, and the others as often as they would have been."""

    # The share of the time that full collections may take.
    SHARE = 0.01

    def __init__(self) -> None:
        self._count = 0
        self._next_full = time.monotonic() + 10

    def __call__(self) -> None:
        self._count += 1
        if not gc.isenabled() or not gc.get_threshold()[0] or self._count % 10:
            gc.collect(0)
        elif (started := time.monotonic()) < self._next_full:
            gc.collect(1)
        else:
            gc.collect()
            self._next_full = started + (time.monotonic() - started) / self.SHARE


upkeep = Upkeep()
