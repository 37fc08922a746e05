"""Print, as JSON, what a private environment needs to know to be layered over this interpreter."""

import sys

# The current folder may hold the project under test, which is not part of the environment.
sys.path[:] = filter(None, sys.path)

import json  # noqa: E402
import os  # noqa: E402
import site  # noqa: E402

sites = {*site.getsitepackages(), site.getusersitepackages()}
metadata = [
    os.path.join(folder, name)
    for folder in sys.path
    if os.path.isdir(folder)
    for name in sorted(os.listdir(folder))
    if name.endswith(".dist-info")
]
description = {
    "executable": sys.executable,
    "version": "{}.{}.{}".format(*sys.version_info),
    "sites": [folder for folder in sys.path if folder in sites],
    "metadata": metadata,
}
print(json.dumps(description))
