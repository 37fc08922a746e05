"""What the API returns and raises. Each is a view of the report's JSON."""

from __future__ import annotations

import copy
import html
import json
import os
import textwrap
from collections.abc import Iterable
from typing import Any, Literal

from stanch import _native

Json = dict[str, Any]

NO_LEDGER = (
    "Without its ledger, stanch followed only Python's references and sized only tensors, arrays and large "
    "buffers. It could not see native holders, such as autograd's, or other memory. {remedy}"
)
INCOMPLETE = "stanch could not see every allocation: its ledger gave up its tables for lack of memory."
USE_EXEC = "To see everything, start Python as `stanch exec python` or `stanch exec jupyter lab`."
_FORMS = {".json": "json", ".html": "html", ".md": "markdown"}
_WIDTH = 100


class Finding:
    """Memory with one cause. `str()` gives it as the terminal report does."""

    __module__ = "stanch"

    def __init__(self, data: Json) -> None:
        self._data = data
        self.check: Literal["growth", "release", "cycles"] = data["check"]
        self.bytes: int = data["bytes"]
        self.total_bytes: int = data["total_bytes"]
        self.memory: Literal["tensor", "python", "native"] = data["memory"]
        self.device: str = data["device"]
        self.what: str = data["what"]
        self.held_by: Literal["root", "cycle", "nothing", "copy-on-write", "unknown"] = data["held_by"]
        self.paths: list[list[Json]] = data["paths"]
        self.allocated_at: list[Json] = data["allocated_at"]
        self.cause: str = data["cause"]
        self.fingerprint: str = data["fingerprint"]
        self.advice: str | None = data["advice"]

    def __str__(self) -> str:
        return _native.render_finding(json.dumps(self._data)).rstrip()

    def __repr__(self) -> str:
        return f"<Finding {self.check}, {self.bytes:,} bytes: {self.cause}>"


class Report:
    """The outcome of a check. It displays as the terminal report does."""

    __module__ = "stanch"

    def __init__(self, data: Json) -> None:
        self._data = data
        self.verdict: Literal["leak", "clean", "inconclusive"] = data["verdict"]
        self.steps: int = data["steps"]
        self.findings = [Finding(finding) for finding in data["findings"]]
        self.notes: list[str] = data["notes"]

    def to_dict(self) -> Json:
        """The whole report, as `stanch run --json` writes it."""
        return copy.deepcopy(self._data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.json`, `.html` or `.md`. Any other name gets a saved run, for `stanch show`."""
        form = _FORMS.get(os.path.splitext(path)[1].lower(), "save")
        _native.write_report(json.dumps(self._data), form, os.fspath(path))

    def __repr__(self) -> str:
        return _native.render(json.dumps(self._data), "text").rstrip()

    def _repr_html_(self) -> str:
        # In a frame, since the page's style sheet would restyle the whole notebook.
        page = html.escape(_native.render(json.dumps(self._data), "html"))
        frame = f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'
        return f"{_preformatted(self)}<details><summary>Charts and graphs</summary>{frame}</details>"


class Explanation:
    """What `stanch.why` found. `finding` is None when it found no holder."""

    __module__ = "stanch"

    def __init__(self, summary: str, finding: Json | None, notes: list[str]) -> None:
        self._summary = summary
        self.finding = None if finding is None else Finding(finding)
        self.notes = notes

    def __repr__(self) -> str:
        parts = [textwrap.fill(self._summary, _WIDTH)]
        # The finding's own title would call it a leak.
        routes = str(self.finding or "").partition("\n\n")[2]
        parts += [textwrap.indent(routes, "  ")] if routes else []
        parts += [
            textwrap.fill(note, _WIDTH, initial_indent="  note: ", subsequent_indent=" " * 8)
            for note in self.notes
        ]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return _preformatted(self)


class LeakError(AssertionError):
    """A check failed. `report` says what holds the memory."""

    __module__ = "stanch"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _preformatted(value: object) -> str:
    return f"<pre>{html.escape(repr(value))}</pre>"


def assemble(
    checks: Iterable[str], findings: Iterable[Json], doubts: Iterable[str] = (), notes: Iterable[str] = ()
) -> Json:
    """A report of one step. Any doubt rules out the verdict of clean."""
    findings, doubts = sorted(findings, key=lambda finding: -finding["bytes"]), list(doubts)
    report = {
        "schema": 1,
        "verdict": "leak" if findings else "inconclusive" if doubts else "clean",
        "steps": 1,
        "step": "",
        "findings": findings,
        "notes": list(dict.fromkeys([*doubts, *notes])),
        "checks": list(checks),
    }
    # The extension fills in the fields that may be left out.
    whole: Json = json.loads(_native.render(json.dumps(report), "json"))
    return whole


def read_findings(text: str) -> list[Json]:
    return [{**finding, "processes": [{"pid": os.getpid(), "role": "main"}]} for finding in json.loads(text)]


def merge(findings: Iterable[Json]) -> list[Json]:
    """One finding for each cause, with the bytes of all. The largest speaks for the others."""
    merged: dict[tuple[str, str, str], Json] = {}
    for finding in sorted(findings, key=lambda finding: -finding["bytes"]):
        key = (finding["check"], finding["cause"], finding["device"])
        whole = merged.setdefault(key, {**finding, "bytes": 0, "total_bytes": 0})
        whole["bytes"] += finding["bytes"]
        whole["total_bytes"] += finding["total_bytes"]
    return list(merged.values())
