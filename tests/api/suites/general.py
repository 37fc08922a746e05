"""A test's name says which check must fail it: `ring`, `kept`, or neither for `fine`."""

import asyncio
import gc
import logging
import os
import sys
import threading
import timeit
import unittest
import warnings

import pytest
import pytest_asyncio
from rings import SIZE, Node, Trainer, payload

registry = []
cleared_with_the_class = []


class Box:
    pass


def fail_with(batch):
    raise ValueError("as expected")


def test_fine_plain():
    payload()


def test_fine_ring_without_payload():
    Node(batch=b"small")


def test_ring_plain():
    Trainer()


def test_ring_of_bytes_in_a_dictionary():
    Node({"inner": (bytes(SIZE),)})


def test_ring_of_a_recursive_closure():
    batch = payload()

    def walk(depth):
        return len(batch) if depth == 0 else walk(depth - 1)

    walk(1)


def test_ring_of_an_exception():
    try:
        fail_with(payload())
    except ValueError as error:
        kept = error  # noqa: F841


def test_ring_that_the_test_collects():
    Trainer()
    gc.collect()


def test_ring_that_outlives_a_collection():
    trainer = Trainer()  # noqa: F841
    gc.collect()


def test_ring_after_timeit_has_enabled_the_collector():
    timeit.timeit(int, number=1)
    Trainer()
    [[] for _ in range(20_000)]


def test_ring_among_many_objects():
    trainer = Trainer()  # noqa: F841
    [[] for _ in range(300_000)]


def test_ring_from_a_thread():
    thread = threading.Thread(target=Trainer)
    thread.start()
    thread.join()


def test_kept_in_a_global():
    registry.append(payload())


@pytest.fixture
def trainer():
    return Trainer()


@pytest.fixture
def registered():
    registry.append(payload())
    yield
    registry.pop()


@pytest.fixture
def forgotten():
    registry.append(payload())


def test_ring_from_a_fixture(trainer):
    pass


def test_fine_since_the_fixture_cleans_up(registered):
    pass


def test_kept_by_a_fixture(forgotten):
    pass


def test_fine_raises():
    batch = payload()
    with pytest.raises(ValueError) as caught:
        fail_with(batch)
    assert caught.match("expected")


def test_ring_beside_raises():
    batch = payload()
    Trainer(batch)
    with pytest.raises(ValueError) as caught:
        fail_with(batch)
    assert caught.match("expected")


def test_fine_logs(caplog):
    logging.getLogger("suite").warning("%.5r", payload())
    assert caplog.records


def test_fine_output(capsys):
    print("x" * 4 * SIZE)
    sys.stderr.write("x" * 4 * SIZE)


def test_fine_warning():
    warnings.warn(UserWarning(Box(), memoryview(payload())), stacklevel=1)


@pytest.mark.parametrize("box", [Box()], ids=["box"])
def test_fine_parameter(box):
    box.batch = payload()


@pytest.fixture(scope="module")
def shared():
    Trainer()
    registry.append(payload())
    yield Trainer()
    Trainer()
    registry.append(payload())


@pytest.mark.parametrize("round", [1, 2])
def test_fine_wider_fixture(shared, round):
    shared.gradient = payload()


def test_fine_wider_fixture_asked_for_late(request):
    request.getfixturevalue("shared").other = payload()


def test_fine_environment():
    assert "stanch" not in os.environ.get("LD_PRELOAD", "")
    assert gc.isenabled()


def test_fails_by_itself():
    trainer = Trainer()  # noqa: F841
    raise AssertionError("its own failure")


@pytest.mark.xfail
def test_skipped_as_expected_to_fail():
    fail_with(Trainer())


def test_skipped_halfway():
    Trainer()
    pytest.skip("halfway")


@pytest.mark.stanch(False)
def test_fine_opted_out():
    registry.append(payload())
    Trainer()


class TestPlainClass:
    def setup_method(self):
        self.batch = payload()

    def test_fine_self(self):
        self.more = payload()

    def test_ring_on_self(self):
        self.trainer = Trainer()


class TestWiderTeardown:
    @classmethod
    def teardown_class(cls):
        cleared_with_the_class.clear()

    def test_kept_until_the_class_ends(self):
        cleared_with_the_class.append(payload())


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = Trainer()

    def setUp(self):
        self.batch = payload()

    def test_fine_case(self):
        self.model.gradient = payload()
        with self.assertRaises(ValueError):
            fail_with(payload())

    def test_ring_case(self):
        Trainer()

    def test_kept_case(self):
        registry.append(payload())


class AsyncCase(unittest.IsolatedAsyncioTestCase):
    async def test_fine_async_case(self):
        await asyncio.sleep(0, payload())


@pytest_asyncio.fixture
async def slow_batch():
    yield await asyncio.sleep(0, payload())


@pytest.mark.asyncio
async def test_fine_async(slow_batch):
    await asyncio.gather(asyncio.sleep(0, payload()), asyncio.sleep(0, slow_batch))


@pytest.mark.asyncio
async def test_ring_async():
    await asyncio.sleep(0, Trainer())
