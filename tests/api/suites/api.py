"""Run twice: under `stanch exec`, and without the ledger."""

import asyncio
import functools
import gc
import json
import os
import pickle
import threading
import weakref

import pytest
import stanch
from rings import SIZE, Node, Trainer, payload

HAS_LEDGER = bool(os.environ["LEDGER"])
NOTHING_FOUND = "clean" if HAS_LEDGER else "inconclusive"
needs_ledger = pytest.mark.skipif(not HAS_LEDGER, reason="Python alone cannot see this")
pytestmark = pytest.mark.filterwarnings("ignore:No leak was found")
kept = []


class Box:
    pass


@pytest.fixture(autouse=True)
def tidy():
    settings = gc.get_threshold(), gc.isenabled(), list(gc.callbacks)
    yield
    kept.clear()
    assert settings == (gc.get_threshold(), gc.isenabled(), gc.callbacks)


def failure(block, action):
    with pytest.raises(AssertionError) as caught, block():
        action()
    assert type(caught.value) is stanch.LeakError
    return caught.value.report


def test_released_names_the_holder():
    kept.append(payload())
    report = failure(stanch.released, lambda: kept.append((bytes(SIZE),)))
    (finding,) = report.findings
    assert (report.verdict, finding.check, finding.held_by) == ("leak", "release", "root")
    assert SIZE <= finding.bytes < SIZE + 100 and finding.cause == "test_api > kept"
    assert any("`stanch exec python`" in note for note in report.notes) != HAS_LEDGER


def test_released_counts_the_blocks_own_variables():
    with pytest.raises(stanch.LeakError, match="batch .a local of test_released_counts"), stanch.released():
        batch = payload()  # noqa: F841


def test_released_sees_another_threads_variable():
    has_started, may_end = threading.Event(), threading.Event()

    def work():
        batch = payload()  # noqa: F841
        has_started.set()
        may_end.wait()

    thread = threading.Thread(target=work)
    try:
        assert "batch (a local of" in repr(
            failure(stanch.released, lambda: (thread.start(), has_started.wait()))
        )
    finally:
        may_end.set()
        thread.join()


def test_released_allows_rings_and_small_objects():
    with stanch.released():
        Trainer()
        kept.append(bytes(1000))


def test_a_block_that_could_not_see_everything_says_so(recwarn):
    with stanch.released():
        pass
    assert len(recwarn) == (not HAS_LEDGER)


def test_no_cycles_shows_the_ring():
    (finding,) = failure(stanch.no_cycles, lambda: (Node(), gc.collect(), Node())).findings
    assert (finding.cause, finding.bytes // SIZE) == ("ring of Node.parent", 2)


def test_no_cycles_covers_what_was_made_before_it():
    kept.append(Trainer())
    assert failure(stanch.no_cycles, kept.clear).findings[0].held_by == "cycle"


def test_no_cycles_allows_earlier_garbage_live_rings_and_shared_payload():
    Trainer()
    with stanch.no_cycles():
        kept.append(Trainer())
        Node(kept[0].batch)


def test_no_cycles_works_with_the_collector_off():
    gc.disable()
    try:
        failure(stanch.no_cycles, Trainer)
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_blocks_nest():
    def action():
        kept.append(payload())
        with stanch.released(), stanch.no_cycles():
            payload()

    assert len(failure(stanch.released, action).findings) == 1


def test_a_blocks_own_error_passes_through():
    with pytest.raises(KeyError), stanch.released(), stanch.no_cycles():
        kept.append(payload())
        raise KeyError


def test_a_report_can_be_saved_shown_and_pickled(tmp_path):
    report = failure(stanch.released, lambda: kept.append({"<b>": payload()}))
    for name in ("r.json", "r.html", "r.md", "r.stanch"):
        report.save(tmp_path / name)
    assert json.loads((tmp_path / "r.json").read_text()) == report.to_dict()
    assert (tmp_path / "r.stanch").read_bytes().startswith(b"\x89stanch")
    assert repr(report).startswith("LEAK  256 KiB") and "<b>" not in report._repr_html_()
    assert str(pickle.loads(pickle.dumps(stanch.LeakError(report)))) == repr(report)


def test_check_finds_growth():
    report = stanch.check(lambda: kept.append(payload()), steps=24)
    assert (report.verdict, report.steps, report.findings[0].cause) == ("leak", 24, "test_api > kept")
    assert report.findings[0].bytes == pytest.approx(SIZE, rel=0.01)


@needs_ledger
def test_check_finds_small_objects_and_knows_how_much_memory_is_left():
    report = stanch.check(lambda: kept.append(bytes(2000)), steps=100)
    assert report.verdict == "leak" and report.to_dict()["forecast"]["steps_left"] > 0


def test_check_is_never_clean_without_the_ledger():
    report = stanch.check(payload, ["growth", "release", "cycles"], steps=24)
    assert (report.verdict, report.findings) == (NOTHING_FOUND, [])


def test_check_knows_a_bounded_cache():
    cached = functools.lru_cache(maxsize=100)(lambda key: payload())
    assert stanch.check(lambda: cached(object()), steps=40).verdict == NOTHING_FOUND


def test_check_makes_the_other_checks_on_an_async_function():
    async def step():
        kept.append(await asyncio.sleep(0, payload()))
        Node()

    own_loop = asyncio.new_event_loop()
    asyncio.set_event_loop(own_loop)
    report = stanch.check(step, "release,cycles")
    assert asyncio.get_event_loop() is own_loop
    own_loop.close()
    assert sorted(finding.check for finding in report.findings) == ["cycles", "release"]


def test_check_passes_on_an_error():
    with pytest.raises(ZeroDivisionError):
        stanch.check(lambda: 1 / 0, "cycles")


@pytest.mark.parametrize(
    "arguments",
    [{"checks": "cycle"}, {"checks": []}, {"steps": 0}, {"seconds": -1}, {"tolerance": 0.5}],
    ids=str,
)
def test_check_refuses_wrong_arguments(arguments):
    with pytest.raises(ValueError):
        stanch.check(payload, **arguments)


def test_why_leaves_out_the_askers_own_reference():
    box = Box()
    assert stanch.why(box).finding is None
    box.batch = payload()
    kept.append({"box": box})
    found = stanch.why(box)
    assert "test_api.kept[0]['box']" in repr(found) and "local" not in repr(found)
    assert found.finding.bytes >= SIZE and bool(found.notes) != HAS_LEDGER


def test_why_leaves_out_only_the_global_that_it_was_given():
    names = {"stanch": stanch, "first": Box()}
    kept.append(names)
    exec("found = stanch.why(first)", names)
    assert names["found"].finding is None
    exec("second = first; found = stanch.why(first)", names)
    assert "second" in repr(names["found"]) and "first" not in repr(names["found"])


def test_why_follows_a_weak_reference_and_leaves_nothing_out():
    box = Box()
    reference = weakref.ref(box)
    assert "box (a local of test_why_follows" in repr(stanch.why(reference))
    del box
    assert "dead" in repr(stanch.why(reference))


def test_why_shows_a_ring_and_what_hangs_on_it():
    gc.disable()
    try:
        finding = stanch.why(weakref.ref(Node())).finding
    finally:
        gc.enable()
    assert (finding.held_by, finding.bytes // SIZE) == ("cycle", 1)
    assert "until the cyclic collector runs" in str(finding)


def test_why_runs_none_of_the_objects_code():
    class Touchy:
        def __getattribute__(self, name):
            raise SystemExit(name)

        __repr__ = __eq__ = __bool__ = __getattribute__

    kept.append(Touchy())
    assert "kept" in repr(stanch.why(kept[0]))
