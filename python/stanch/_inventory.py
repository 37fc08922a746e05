"""Stands in for the ledger: the tensors, arrays and large buffers that Python's references lead to."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Collection, Iterator
from itertools import compress, filterfalse
from types import ModuleType
from typing import Any, NamedTuple

from stanch import _native
from stanch._checks import LARGE_BUFFER


class Buffer(NamedTuple):
    # An address that is this buffer's alone. Buffers that several objects share appear once for each.
    key: int
    size: int
    owner: int
    # Empty unless it is a tensor's storage.
    device: str
    birth: int


class Inventory:
    """Remembers when each buffer was first seen, and keeps none alive."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], tuple[int, object]] = {}

    def take(self, birth: int) -> list[Buffer]:
        """All the buffers. Those that are new get this birth."""
        seen: dict[tuple[int, int], tuple[int, object]] = {}
        buffers = []
        for owner, key, size, device, anchor in _buffers():
            known = seen.get((key, size)) or self._seen.get((key, size))
            if known is None or (isinstance(known[1], weakref.ref) and known[1]() is None):
                known = (birth, _identity(anchor, device))
            seen[key, size] = known
            buffers.append(Buffer(key, size, id(owner), device, known[0]))
        self._seen = seen
        return buffers


def _identity(anchor: Any, device: str) -> object:
    """What tells a buffer from a later one at its address. Bytes have only their size."""
    if device:
        # This keeps the storage's address taken, but not its data.
        return sys.modules["torch.multiprocessing.reductions"].StorageWeakRef(anchor)
    return None if issubclass(type(anchor), (bytes, bytearray)) else weakref.ref(anchor)


def _buffers() -> Iterator[tuple[object, int, int, str, object]]:
    torch: Any = sys.modules.get("torch") if "torch.multiprocessing.reductions" in sys.modules else None
    array: Any = getattr(sys.modules.get("numpy"), "ndarray", None)
    tensor: Any = getattr(torch, "Tensor", None)
    owners = _instances([base for base in (bytes, bytearray, array, tensor) if base is not None])
    with torch._C.DisableTorchFunction() if tensor else contextlib.nullcontext():
        for owner in owners:
            base = owner
            while array and issubclass(type(base), array) and array.base.__get__(base) is not None:
                base = array.base.__get__(base)
            kind = type(base)
            if tensor and issubclass(kind, tensor):
                storage = _storage(tensor, base)
                if storage is not None:
                    yield owner, storage._cdata, storage.nbytes(), str(storage.device), storage
            elif array and issubclass(kind, array):
                if (size := array.nbytes.__get__(base)) >= LARGE_BUFFER:
                    yield owner, id(base) + 1, size, "", base
            elif issubclass(kind, (bytes, bytearray)) and base is owner:
                is_inline = issubclass(kind, bytes)
                if (size := (bytes if is_inline else bytearray).__len__(base)) >= LARGE_BUFFER:
                    yield owner, id(base) + (not is_inline), size, "", base


def _storage(tensor: Any, instance: object) -> Any:
    try:
        storage = tensor.untyped_storage(instance)
        return storage if storage.device.type != "meta" and storage.nbytes() and storage.data_ptr() else None
    except RuntimeError:
        # Sparse tensors and wrappers have no storage of their own.
        return None


def _instances(bases: list[type]) -> Collection[Any]:
    """Goes through millions of references, so the loops are the interpreter's own."""
    wanted = {id(kind) for base in bases for kind in _with_subclasses(base)}
    # The collector stops tracking these when they hold only arrays, bytes and the like.
    containers = {id(dict), id(tuple)}
    level = gc.get_objects() + _native.frame_variables()
    found: dict[int, object] = {}
    while level:
        found.update((id(value), value) for value in _of_types(level, wanted))
        # A module's dictionary is tracked anyway, and _asyncio's state refers to freed objects.
        referents = gc.get_referents(*compress(level, map(id(ModuleType).__ne__, map(id, map(type, level)))))
        untracked = filterfalse(gc.is_tracked, _of_types(referents, wanted | containers))
        level = list({id(value): value for value in untracked if id(value) not in found}.values())
    return found.values()


def _of_types(values: list[Any], types: set[int]) -> Iterator[Any]:
    return compress(values, map(types.__contains__, map(id, map(type, values))))


def _with_subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
