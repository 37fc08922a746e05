"""The holders that a REPL or a notebook adds: results of earlier cells, and the last traceback."""

from __future__ import annotations

import re
import sys

from stanch._report import Json
from stanch._trial import Keepers

_RESULT = re.compile(r"\.(_{1,3}|_\d+|_oh|Out)")
_LAST_ERROR = (".last_traceback", ".last_value", ".last_exc")
_ADVICE = {
    "ipython": "IPython keeps the result of each cell in Out[n], _n, _, __ and ___. "
    "Drop them all with `%reset -f out`, and end a line with `;` to keep its result out of them.",
    "repl": "The interpreter keeps the last result in _. Evaluate anything else to replace it.",
    "error": "sys.last_traceback keeps the frames of the last error, with all their variables, for the "
    "debugger. Empty them with `traceback.clear_frames(sys.last_traceback)`.",
}


def echoes() -> Keepers:
    """A shell's own references to what it also keeps under the names that users know."""
    return Keepers(classes=["IPython.", "ipykernel."], files=[])


def retell(finding: Json) -> Json:
    """Gives those holders their usual names, and says how to be rid of them."""
    paths, advice = [], []
    for path in finding["paths"]:
        root, edge = path[0]["node"], (path[1]["edge"] if len(path) > 1 else None) or ""
        if root == "module __main__" and "IPython" in sys.modules and _RESULT.fullmatch(edge):
            path = [path[0], {**path[1], "edge": edge.replace("_oh", "Out")}, *path[2:]]
            advice.append(_ADVICE["ipython"])
        elif root == "module builtins" and edge == "._":
            advice.append(_ADVICE["repl"])
        elif root == "module sys" and edge in _LAST_ERROR:
            # The exception leads to the same traceback.
            is_by_exception = len(path) > 2 and path[2]["edge"] == ".__traceback__"
            if is_by_exception:
                cut = path[1].get("cut", False) or path[2].get("cut", False)
                path = [path[0], {**path[2], "edge": ".last_traceback", "cut": cut}, *path[3:]]
            advice.append(_ADVICE["error"])
        if path not in paths:
            paths.append(path)
    return {**finding, "paths": paths, "advice": " ".join(dict.fromkeys(advice)) or finding["advice"]}
