"""Loads `file.py:function` or `module:function` for the command line, and checks it."""

from __future__ import annotations

import os
import sys

from stanch import _agent, _checks, _host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

NO_VERDICT = 125


class BadTargetError(Exception):
    pass


def main() -> None:
    _, target, checks, *arguments = sys.argv
    place, _, name = target.rpartition(":")
    sys.argv = [place, *arguments]
    meter = _agent.meter()
    doing = f"Importing {place}"
    try:
        module = _import(place)
        call = _checks.Caller(_function(module, place, name))
        doing = ""
        _checks.run(meter, call, f"{module.__name__}.{name}", checks.split(","))
        meter.finish()
        return
    except BadTargetError as error:
        meter.fail(str(error))
    except KeyboardInterrupt:
        meter.finish()
        return
    except BaseException as error:
        meter.fail(f"{doing or f'Step {(meter.steps or 0) + 1}'} {_describe(error)}.")
        if not isinstance(error, SystemExit):
            _print_traceback(error)
    meter.finish()
    sys.exit(NO_VERDICT)


def _import(place: str) -> ModuleType:
    import importlib

    if not place.endswith(".py"):
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if error.name is not None and f"{place}.".startswith(f"{error.name}."):
                raise BadTargetError(f"{sys.executable} has no module named {error.name}.") from None
            raise
    import importlib.util

    path = os.path.abspath(place)
    # As for a script, its own folder takes the place of the current one.
    sys.path[: int(sys.path[:1] == [""])] = [os.path.dirname(path)]
    name = os.path.basename(path).removesuffix(".py")
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would be left beside the file, and can be stale after a quick edit.
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _function(module: ModuleType, place: str, name: str) -> Callable[[], object]:
    found: object = module
    try:
        for part in name.split("."):
            found = getattr(found, part)
    except AttributeError:
        functions = [key for key, value in vars(module).items() if type(value) is type(main)]
        own = [key for key in functions if vars(module)[key].__module__ == module.__name__]
        known = f" It has {', '.join(own[:8])}." if own else ""
        raise BadTargetError(f"{place} has no function named {name}.{known}") from None
    if not callable(found):
        raise BadTargetError(f"{name} in {place} is a {type(found).__name__}, not a function.")
    return found


def _describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"called sys.exit({error.code!r})"
    try:
        message = str(error).strip().partition("\n")[0][:300].rstrip(".")
    except Exception:
        message = ""
    text = f"raised {type(error).__name__}{': ' if message else ''}{message}"
    return text.encode(errors="replace").decode()


def _print_traceback(error: BaseException) -> None:
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_host.PACKAGE):
        entry = entry.tb_next
    sys.excepthook(type(error), error.with_traceback(entry), entry)
