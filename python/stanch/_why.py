"""`why`."""

from __future__ import annotations

import dis
import json
import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple

from stanch import _native, _notebook, _report
from stanch._inventory import Inventory
from stanch._report import Explanation

# What the compiler puts between a call's last argument and the call.
_FILLERS = ("PRECALL", "EXTENDED_ARG", "NOP")
_IMMORTAL = 1 << 29


class Asker(NamedTuple):
    is_holder: bool
    variable: tuple[dict[str, Any], str] | None


def why(target: object, /) -> Explanation:
    """Explain what holds an object, or the target of a `weakref.ref`.

    The caller's own reference is left out: its local variables, or the global that it passes. With
    a weak reference nothing is left out. No collection is run, so a ring of garbage shows as one.
    """
    if _native.has_ledger() and not _native.is_ledger_complete():
        return Explanation("stanch cannot tell what holds it.", None, [_report.INCOMPLETE])
    buffers = [] if _native.has_ledger() else Inventory().take(0)
    notes = [] if _native.has_ledger() else [_report.NO_LEDGER.format(remedy=_report.USE_EXEC)]
    is_weak = issubclass(type(target), weakref.ref)
    if is_weak:
        address, name = _address_and_name(weakref.ref.__call__(target))  # type: ignore[arg-type]
        if address == id(None):
            return Explanation("Nothing holds it: the weak reference is dead.", None, [])
    else:
        address, name = _address_and_name(target)
    asker = Asker(not is_weak, None if is_weak else _global_passed(sys._getframe(1), address))
    answer = json.loads(_native.explain_holders(address, asker, _notebook.echoes(), buffers))
    if answer["subject"] == "static" or sys.getrefcount(target) >= _IMMORTAL:
        return Explanation(
            f"This {name} is part of the interpreter or a library, and is never freed.", None, []
        )
    if answer["subject"] == "nothing":
        summary = f"stanch found nothing that holds this {name}, apart from your own reference."
        return Explanation(summary, None, notes)
    finding = _notebook.retell(answer["finding"])
    size = _native.size_in_words(finding["bytes"])
    if answer["subject"] == "data":
        summary = f"Nothing else holds this {name}, but its data ({size}) is shared."
    elif finding["held_by"] == "cycle":
        lead = "Only" if is_weak else "Apart from your own reference, only"
        summary = f"{lead} a ring holds this {name}, with {size}."
    elif finding["held_by"] == "root":
        summary = f"This {name} is held, and keeps {size} alive."
    else:
        summary = f"This {name} is alive, with {size}."
    return Explanation(summary, finding, notes)


def _address_and_name(target: object) -> tuple[int, str]:
    return id(target), type(target).__name__


def _global_passed(frame: FrameType, address: int) -> tuple[dict[str, Any], str] | None:
    """The global that the frame's current call has as its argument, if it is one."""
    earlier = [
        instruction
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.offset <= frame.f_lasti and instruction.opname not in _FILLERS
    ]
    loads = [
        instruction for instruction in earlier[-2:] if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL")
    ]
    for namespace in (frame.f_globals, frame.f_builtins):
        if loads and loads[-1].argval in namespace and id(namespace[loads[-1].argval]) == address:
            return namespace, loads[-1].argval
    return None
