"""Which payload was born while one check was open."""

from __future__ import annotations

import sys

from stanch import _host, _native
from stanch._checks import LARGE_BUFFER
from stanch._inventory import Buffer, Inventory

# The ledger's table of stacks is emptied along with its births, long before it can fill.
_EPOCHS_BETWEEN_RESETS = 1024
_open: list[Births] = []


class Births:
    """Payload is young unless it was born before `start` or between `pause` and `resume`."""

    def start(self) -> None:
        _open.append(self)

    def pause(self) -> None:
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        _open.remove(self)

    def spans(self) -> list[tuple[int, int]]:
        """The births that are young, as runs from a first to a last."""
        raise NotImplementedError

    def may_be_alive(self) -> bool:
        """False only if no young payload is alive. It is asked after every test, so it is quick."""
        return True

    def is_alive(self) -> bool:
        raise NotImplementedError

    def is_in_totals(self) -> bool:
        """Whether the ledger's total for the current epoch counts all the young payload."""
        return False

    def buffers(self) -> list[Buffer]:
        """The payload that a capture cannot find by itself."""
        return []

    def unrecorded(self) -> list[int]:
        """The addresses of the live payload that the ledger does not have."""
        raise NotImplementedError


def births() -> Births:
    return _Recorded() if _native.has_ledger() else _Counted()


def is_any_open() -> bool:
    return bool(_open)


def restore_stacks() -> None:
    """Records stacks for as long as some check is open."""
    # A device block is known by the small object on the host that owns it.
    _native.record_stacks((0 if _host.allocated_on_devices() else LARGE_BUFFER) if _open else None)


def _device_blocks() -> set[tuple[str, int, int]]:
    return {(block.device, block.address, block.size) for block in _host.device_blocks()}


class _Recorded(Births):
    def __init__(self) -> None:
        self._ended: list[tuple[int, int]] = []
        self._first: int | None = None
        self._ended_with_payload = False
        self._old_on_devices: set[tuple[str, int, int]] = set()

    def start(self) -> None:
        if not _open and _native.epoch() >= _EPOCHS_BETWEEN_RESETS and "stanch._agent" not in sys.modules:
            _native.forget_births()
        self.resume()
        super().start()
        restore_stacks()

    def pause(self) -> None:
        self._ended, self._ended_with_payload, self._first = self.spans(), self.may_be_alive(), None
        _native.next_epoch()

    def resume(self) -> None:
        self._old_on_devices = _device_blocks()
        self._first = _native.next_epoch()

    def close(self) -> None:
        super().close()
        restore_stacks()

    def spans(self) -> list[tuple[int, int]]:
        return self._ended if self._first is None else [*self._ended, (self._first, _native.epoch())]

    def may_be_alive(self) -> bool:
        if self._first is None:
            return self._ended_with_payload
        return not self.is_in_totals() or _native.has_fresh_payload()

    def is_in_totals(self) -> bool:
        # A check inside this one starts another epoch.
        is_one_epoch = self._first == _native.epoch() and not self._ended_with_payload
        return is_one_epoch and not _native.has_fresh_mapping() and _device_blocks() <= self._old_on_devices

    def is_alive(self) -> bool:
        return self.may_be_alive() and (bool(_device_blocks()) or _native.has_payload_from(self.spans()))

    def unrecorded(self) -> list[int]:
        return [address for _, address, _ in _device_blocks()]


class _Counted(Births):
    OLD, YOUNG = 0, 1

    def __init__(self) -> None:
        self._inventory = Inventory()
        self._birth = self.OLD

    def start(self) -> None:
        self.resume()
        super().start()

    def pause(self) -> None:
        self.buffers()
        self._birth = self.OLD

    def resume(self) -> None:
        self.buffers()
        self._birth = self.YOUNG

    def spans(self) -> list[tuple[int, int]]:
        return [(self.YOUNG, self.YOUNG)]

    def is_alive(self) -> bool:
        return any(buffer.birth == self.YOUNG for buffer in self.buffers())

    def buffers(self) -> list[Buffer]:
        return self._inventory.take(self._birth)

    def unrecorded(self) -> list[int]:
        return [buffer.key for buffer in self.buffers()]
