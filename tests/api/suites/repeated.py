import logging
import unittest
import warnings

import pytest

history = []
once = []
events = []


@pytest.fixture(scope="module")
def shared():
    events.append("up")
    yield []
    events.append("down")
    print("events:", *events)


@pytest.fixture
def fresh():
    return []


def test_grows(shared):
    history.append(bytes(2000))


def test_fine_noisy(fresh, caplog, record_property):
    fresh.append(bytes(2000))
    assert len(fresh) == 1
    print("x" * 2000)
    logging.getLogger("suite").warning("x" * 2000)
    warnings.warn("x" * 2000, stacklevel=1)
    record_property("text", "x" * 2000)


def test_only_once():
    once.append(1)
    assert len(once) == 1


class Case(unittest.TestCase):
    def test_grows_case(self):
        history.append(bytes(2000))


def test_fine_wider_fixture(shared):
    shared.append(bytes(2000))
