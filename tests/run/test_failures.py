"""A failure leaves evidence, and one of stanch's own never ends the workload."""

import json

import pytest

LEAK = "kept = []\nfor _ in range(200):\n    kept.append(bytes(1 << 20))\n"
KEEPS = "kept = []\ndef step(): kept.append(bytes(1 << 20))"


def kinds(result):
    assert (result.status, result.report["verdict"]) == (125, "inconclusive"), result
    return [doubt["kind"] for doubt in result.report["doubts"]]


def test_a_baseline_does_not_make_a_crash_clean(run):
    source = f"import os\n{LEAK}assert not os.environ.get('CRASH')"
    assert run.program(source, "--baseline=leaks.txt", "--update-baseline", "--save=run").status == 0
    crashed = run.program(source, "--baseline=leaks.txt", env={"CRASH": "1"})
    assert kinds(crashed) == ["workload-failed"]
    assert [finding["cause"] for finding in crashed.report["accepted"]] == ["main > kept"]
    assert crashed.report["notes"][0] == "The workload exited with status 1."


def test_a_baseline_does_not_make_too_few_steps_clean(run):
    flags = ["--check=growth,release", "--baseline=leaks.txt"]
    assert run.function(KEEPS, *flags, "--update-baseline").status == 0
    assert kinds(run.function(KEEPS, *flags, "--steps=2")) == ["too-few-steps"]


def test_a_leak_lists_its_doubts_too(run):
    result = run.program(LEAK + "raise SystemExit(3)")
    assert result.leak()["cause"] == "main > kept"
    sentence = "The workload exited with status 3."
    assert result.report["doubts"] == [{"kind": "workload-failed", "sentence": sentence}]


# The workload restricts itself, as a sandbox would. Its copies inherit that, and only they call `alarm`.
FILTER = """
import ctypes, struct

def filter_call(number, action):
    LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, ALLOW = 0x20, 0x15, 0x06, 0x7FFF0000
    program = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, number)]
    program += [(RETURN, 0, 0, action), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    libc = ctypes.CDLL(None)
    NO_NEW_PRIVILEGES, SET_SECCOMP, MODE_FILTER = 38, 22, 2
    assert libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert libc.prctl(SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))) == 0

ALARM, CLONE = 37, 56
KILL_PROCESS, FAIL_WITH_EAGAIN = 0x80000000, 0x5000B
"""


def test_a_fork_that_fails_is_named(run):
    result = run.function(f"{FILTER}filter_call(CLONE, FAIL_WITH_EAGAIN)\n{KEEPS}", "--check=release")
    assert kinds(result) == ["capture-no-fork"]
    assert "Resource temporarily unavailable" in result.report["notes"][0]


def test_a_copy_that_is_killed_is_named_with_its_signal(run):
    result = run.function(f"{FILTER}filter_call(ALARM, KILL_PROCESS)\n{KEEPS}", "--check=release")
    assert kinds(result) == ["capture-killed"]
    assert "killed by SIGSYS" in result.report["notes"][0]


def test_a_copy_that_is_killed_in_the_background_is_named_too(run):
    slow = LEAK.replace("bytes(1 << 20))", "bytes(1 << 20)); __import__('time').sleep(0.005)")
    doubts = run.program(f"{FILTER}filter_call(ALARM, KILL_PROCESS)\n{slow}").report["doubts"]
    assert any("killed by SIGSYS" in doubt["sentence"] for doubt in doubts), doubts


def test_a_copy_that_runs_out_of_time_is_named(run):
    # The copy waits while the collection runs finalisers, so this one can ring its alarm early.
    source = """
        import os, signal

        class Node:
            def __del__(self):
                for child in open(f"/proc/self/task/{os.getpid()}/children").read().split():
                    os.kill(int(child), signal.SIGALRM)

        def step():
            node = Node()
            node.itself, node.data = node, bytes(1 << 20)
    """
    result = run.function(source, "--check=cycles")
    assert kinds(result) == ["capture-timed-out"]


def test_a_panic_in_the_copy_reaches_the_report(run):
    result = run.function(KEEPS, "--check=release", env={"STANCH_PANIC_AT": "capture"})
    assert kinds(result) == ["capture-panicked"]
    assert "STANCH_PANIC_AT=capture at crates/" in result.report["notes"][0]


def test_a_panic_in_the_agent_ends_the_watch_and_not_the_program(run):
    result = run.program(LEAK + "print('done', len(kept))", env={"STANCH_PANIC_AT": "report"})
    assert kinds(result)[0] == "fault"
    assert result.stdout.startswith("done 200\n") and "panick" not in result.stderr
    assert result.report["ended"] == "The program ran to its end."


def test_a_panic_in_the_collection_hook_is_a_doubt(run):
    result = run.function("def step(): pass", "--check=cycles", env={"STANCH_PANIC_AT": "collection"})
    assert kinds(result) == ["fault"]


def test_the_log_has_every_message_with_its_order(run):
    assert run.function(KEEPS, "--steps=40", env={"STANCH_LOG": "log"}).leak()
    entries = [json.loads(line)[1] for line in (run.folder / "log").read_text().splitlines()]
    sorts = [next(iter(entry)) for entry in entries]
    assert sorts == ["Start", *["Event", "Order"] * (len(sorts) // 2 - 1), "End"]
    assert any("Answer" in entry["Event"]["message"] for entry in entries if "Event" in entry)


@pytest.mark.parametrize("log", ["missing/log", "."])
def test_a_log_that_cannot_be_written_stops_the_run_before_it_starts(run, log):
    result = run.program("print('started')", env={"STANCH_LOG": log})
    assert kinds(result) == ["not-started"] and "started\n" not in result.stdout
    assert result.report["notes"][0].startswith("STANCH_LOG: ")
