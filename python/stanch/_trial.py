"""The release and cycles checks of one stretch of code: a `with` block, a call or a test."""

from __future__ import annotations

import gc
from collections.abc import Collection
from dataclasses import dataclass, field

from stanch import _births, _host, _native, _report, _rings
from stanch._report import Json


@dataclass
class Keepers:
    """What is kept only by these is nobody's fault."""

    objects: list[object] = field(default_factory=list)
    # The starts of classes' full names. They cover subclasses too.
    classes: list[str] = field(default_factory=list)
    # Parts of the file names of frames. An ImportError that a module keeps holds the frames of whoever
    # happened to import it first.
    files: list[str] = field(default_factory=lambda: ["<frozen importlib"])


class Trial:
    def __init__(
        self,
        checks: Collection[str],
        keepers: Keepers,
        *,
        includes_old: bool = False,
        precedents: _rings.Precedents | None = None,
    ) -> None:
        """`includes_old` has the cycles check cover what was made before it started."""
        self.keepers = keepers
        self._births = _births.births()
        self._rings = (
            _rings.Rings(self._births, keepers, includes_old, precedents) if "cycles" in checks else None
        )
        self._includes_old = includes_old
        self._needs_release = "release" in checks
        self._findings: list[Json] = []
        self._doubts: list[str] = []
        self._pauses = 0

    def start(self) -> None:
        if self._includes_old:
            _host.collect()
        elif self._rings is not None:
            _rings.upkeep()
        self._births.start()
        if self._rings is not None:
            self._rings.start()

    def pause(self) -> None:
        """What is born from here until `resume` is not checked."""
        self._pauses += 1
        if self._pauses == 1:
            self._births.pause()

    def resume(self) -> None:
        self._pauses -= 1
        if self._pauses == 0:
            self._births.resume()

    def check_release(self) -> None:
        """`finish` does this, unless it was done earlier."""
        if not self._needs_release:
            return
        self._needs_release = False
        _host.drop_workspaces()
        if self._births.may_be_alive():
            _host.let_threads_finish()
        for collect in (lambda: gc.collect(0), _host.collect):
            if self._births.may_be_alive():
                collect()
        if self._births.is_alive():
            try:
                found = _native.explain_survivors(self._births.spans(), self.keepers, self._births.buffers())
                self._findings += _report.read_findings(found)
            except RuntimeError as error:
                self._doubts.append(str(error))

    def finish(self) -> tuple[list[Json], list[str]]:
        """The findings, and the reasons why there may be more."""
        try:
            if self._rings is not None:
                self._rings.collect()
            self.check_release()
        finally:
            self.abandon()
        if self._rings is not None:
            self._findings += self._rings.findings
            self._doubts += self._rings.doubts
        if _native.has_ledger() and not _native.is_ledger_complete():
            self._doubts.append(_report.INCOMPLETE)
        return _report.merge(self._findings), self._doubts

    def abandon(self) -> None:
        if self._rings is not None:
            self._rings.close()
        self._births.close()
