import re
import sys

import api_kit as kit
import pytest

TESTS = """
    import asyncio
    import unittest

    import stanch
    from rings import Trainer, payload

    kept, history = [], []

    class Base(stanch.LeakCheckMixin, unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.model = Trainer()

        def setUp(self):
            self.batch = payload()

    class Case(Base):
        def test_fine(self):
            self.model.gradient = self._private = payload()
            kept.append(payload())
            self.addCleanup(kept.pop)
            with self.subTest(1), self.assertRaises(ValueError):
                int(payload())

        def test_ring(self): self.trainer = Trainer()
        def test_kept(self): kept.append(payload())
        def test_own(self): self.fail(Trainer())
        def test_skipped(self): self.skipTest(str(Trainer()))

    class Out(Base):
        stanch_checks = ()
        def test_out(self): Trainer()

    class Async(stanch.LeakCheckMixin, unittest.IsolatedAsyncioTestCase):
        async def test_async_ring(self): await asyncio.sleep(0, Trainer())

    class Repeated(Base):
        def test_grows(self): history.append(bytes(2000))
        def test_flat(self): bytes(2000)
"""


@pytest.fixture
def folder(tmp_path):
    kit.copy(tmp_path)
    kit.write(tmp_path, test_it=TESTS)
    return tmp_path


def unittest(folder, *names, start=(kit.STANCH, "exec"), **variables):
    output = kit.run(folder, *start, sys.executable, "-m", "unittest", *names, **variables).stdout
    assert "ERROR" not in output
    return set(re.findall(r"^FAIL: test_(\w+)", output, re.MULTILINE)), output


def test_it_does_nothing_until_it_is_switched_on(folder):
    failed, output = unittest(folder, start=())
    assert failed == {"own"} and "stanch" not in output


def test_it_fails_the_tests_that_leak(folder):
    assert unittest(folder, STANCH_CHECK="1")[0] == {"own", "ring", "async_ring"}
    failed, output = unittest(folder, "-b", STANCH_CHECK="cycles,release")
    assert failed == {"own", "ring", "async_ring", "kept"}
    assert "stanch.LeakError: LEAK" in output and "stanch: LEAK  2 causes in 3 tests" in output


def test_it_works_without_the_ledger_and_says_so(folder):
    failed, output = unittest(folder, start=(), STANCH_CHECK="cycles,release")
    assert failed == {"own", "ring", "async_ring", "kept"}
    assert "`stanch exec`" in " ".join(output.split())


def test_growth_repeats_a_test(folder):
    failed, output = unittest(folder, "test_it.Repeated", STANCH_CHECK="growth")
    assert failed == {"grows"} and "test_it.history" in output and "Ran 2 tests" in output


def test_each_process_adds_to_the_baseline(folder):
    variables = {"STANCH_CHECK": "cycles,release", "STANCH_BASELINE": "leaks.txt"}
    for name in ("test_it.Case.test_ring", "test_it.Case.test_kept"):
        assert unittest(folder, name, STANCH_UPDATE_BASELINE="1", **variables)[0] == set()
    assert unittest(folder, **variables)[0] == {"own"}


def test_a_wrong_setting_stops_the_run(folder):
    done = kit.run(folder, sys.executable, "-m", "unittest", STANCH_CHECK="cycle")
    assert (done.returncode, done.stdout.count("'cycle' is not a check")) == (1, 1)


@pytest.mark.parametrize("options", [[], ["--stanch"]], ids=str)
def test_pytest_can_run_the_same_classes(folder, options):
    session = kit.pytest(folder, *options, STANCH_CHECK="1")
    assert session.named("failure") - {"test_out"} == {"test_own", "test_ring", "test_async_ring"}
