"""Runs `stanch show` from PATH."""

import json
import subprocess
from pathlib import Path

REPORT_TESTS = Path(__file__).parents[2] / "crates/stanch-report/tests"
GROWTH_RUN = REPORT_TESTS / "samples/growth-1.stanch"
GROWTH_JSON = REPORT_TESTS / "samples/growth-1.json"
PYTEST_JSON = REPORT_TESTS / "samples/pytest-1.json"


def show(*arguments, status=0, piped=b""):
    """Gives what it printed on both streams."""
    done = subprocess.run(["stanch", "show", *map(str, arguments)], input=piped, capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def show_json(*arguments, status=0, piped=b""):
    return json.loads(show(*arguments, "--json", "/dev/stdout", status=status, piped=piped)[0])


def refusal(*arguments, status=125):
    printed, error = show(*arguments, status=status)
    assert not printed and "a fault in stanch" not in error
    return error
