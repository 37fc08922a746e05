"""The growth check on real programs, where it depends on what the agent sees and when."""

import os

import pytest


@pytest.mark.parametrize("ending", ["return", "raise ValueError"])
def test_a_leak_that_goes_with_its_frame_is_measured_whole(run, python, ending):
    source = f"""
        def main():
            kept = []
            for _ in range(500):
                kept.append(bytes(20_000))
            {ending}

        main()
    """
    finding = run.program(source, python=python).leak()
    assert finding["cause"] == "main > kept"
    assert finding["total_bytes"] == pytest.approx(500 * 20_000, rel=0.03)


# A list frees its newest items first, and a dict its oldest. Either has three quarters left at the pause.
@pytest.mark.parametrize(
    ("empty", "keep", "slow"),
    [("[]", "kept.append(item)", 300), ("{}", "kept[step] = item", 100)],
    ids=["list", "dict"],
)
def test_a_look_at_a_frame_that_is_half_freed_hides_no_leak(run, empty, keep, slow):
    source = f"""
        import time, weakref

        class Item(bytearray): ...

        def train():
            # This goes first, and the fall of the level earns a look.
            dataset = bytes(20 << 20)
            kept = {empty}
            for step in range(400):
                item = Item(30_000)
                {keep}
                if step == {slow}:
                    # It lets other threads run, as a tensor's destructor does.
                    weakref.finalize(item, time.sleep, 0.6)
                time.sleep(0.005)

        train()
    """
    finding = run.program(source).leak()
    assert finding["cause"] == "train > kept"
    assert finding["total_bytes"] == pytest.approx(400 * 30_000, rel=0.03)


@pytest.mark.parametrize("keep", ["kept.append(Upload())", "weakref.finalize(it := Upload(), it.close)"])
def test_what_exit_handlers_free_was_not_released(run, python, keep):
    source = f"""
        import atexit, weakref

        class Upload(bytearray):
            def __init__(self):
                super().__init__(20_000)
            def close(self): ...

        kept = []
        atexit.register(print, "last")
        atexit.register(kept.clear)
        atexit.register(print, "first")
        for _ in range(1000):
            {keep}
    """
    result = run.program(source, python=python)
    assert result.leak()["total_bytes"] == pytest.approx(1000 * 20_000, rel=0.05)
    assert result.stdout.split() == ["first", "last"]


def test_a_slow_exit_handler_is_no_work_that_a_leak_was_loaded_for(run):
    source = """
        import atexit, time

        @atexit.register
        def upload():
            while time.process_time() < 2:
                pass

        kept = []
        for _ in range(500):
            kept.append(bytes(20_000))
    """
    assert run.program(source).leak()["cause"] == "main > kept"


def test_a_leak_is_not_hidden_by_a_short_stage_and_a_wait(run):
    source = """
        import time
        kept = []
        for _ in range(1000):
            kept.append(bytes(20_000))
            time.sleep(0.002)
        for _ in range(50):
            time.sleep(0.001)
        time.sleep(2)
    """
    assert run.program(source).leak()["cause"] == "main > kept"


def test_what_is_loaded_for_longer_work_is_named_and_clean(run):
    source = """
        import time
        rows = []
        for _ in range(300):
            rows.append(bytes(100_000))
        for _ in range(1000):
            time.sleep(0.001)
    """
    assert "main > rows" in run.program(source).assert_clean()


def test_a_pass_that_fills_in_each_row_once_is_bounded(run):
    source = """
        class Row:
            pass

        rows = list(map(object.__new__, [Row] * 2000))
        for row in rows:
            row.tokens = bytes(5000)
    """
    assert "has a bound" in run.program(source).assert_clean()


@pytest.mark.parametrize(
    "work",
    [
        "[handle(n) for n in range(400)]",
        "list(map(handle, range(400)))",
        "list(Pool(2).map(handle, range(400)))",
    ],
    ids=["comprehension", "map", "threads"],
)
def test_work_in_a_function_that_other_code_calls_is_judged(run, python, work):
    source = f"""
        import time
        from concurrent.futures import ThreadPoolExecutor as Pool
        kept = []

        def handle(number):
            kept.append(bytes(50_000))
            time.sleep(0.01)

        {work}
    """
    result = run.program(source, python=python)
    assert result.leak()["cause"] == "main > kept"
    assert result.leak()["total_bytes"] == pytest.approx(400 * 50_000, rel=0.1)


@pytest.mark.parametrize("tasks", [5, 40])
def test_a_loop_and_the_tasks_that_it_waits_for_do_not_take_turns_as_the_step(run, python, tasks):
    source = f"""
        import asyncio

        async def call(pending):
            pending.append(bytes(5000))

        async def main():
            pending = []
            for _ in range(300):
                await asyncio.gather(*[call(pending) for _ in range({tasks})])
            print(len(pending))

        asyncio.run(main())
    """
    result = run.program(source, python=python)
    assert result.report["steps"] > 250
    assert result.leak()["total_bytes"] == pytest.approx(300 * tasks * 5000, rel=0.1)


def test_a_stall_in_the_first_few_steps_hides_no_leak(run):
    source = """
        import asyncio, time

        async def call(pending):
            pending.append(bytes(5000))
            if 16 <= len(pending) <= 20:
                time.sleep(0.2)

        async def main():
            pending = []
            for _ in range(300):
                await asyncio.gather(*[call(pending) for _ in range(5)])

        asyncio.run(main())
    """
    assert run.program(source).leak()["cause"] == "main > pending"


def test_two_optimizers_that_take_turns_are_one_step(run, torch_python):
    source = """
        import torch
        models = [torch.nn.Linear(8, 8) for _ in "gd"]
        optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
        kept = []
        for _ in range(200):
            for optimizer in optimizers:
                optimizer.step()
            kept.append(torch.zeros(10_000))
    """
    result = run.program(source, python=torch_python)
    assert result.report["steps"] == pytest.approx(200, abs=2)
    assert result.leak()["bytes"] == pytest.approx(40_000, rel=0.03)


def test_no_collection_is_forced_in_a_program_and_its_garbage_is_found(run, python):
    source = """
        import gc
        gc.disable()
        collections = []
        gc.callbacks.append(lambda phase, info: collections.append(phase))
        for _ in range(400):
            node = [bytes(100_000)]
            node.append(node)
        print(collections)
    """
    result = run.program(source, python=python)
    assert result.stdout.startswith("[]\n")
    assert result.leak()["held_by"] == "cycle"


def test_a_function_is_cleared_only_after_a_thousand_calls(run):
    source = """
        import itertools
        kept, calls = [], itertools.count()

        def step():
            if next(calls) >= 700:
                kept.append(bytes(10_000))
    """
    assert run.function(source).leak()["cause"] == "work > kept"


def test_each_of_256_children_is_watched_and_their_cause_is_one_finding(run):
    source = """
        import os

        def work():
            kept = []
            for _ in range(100):
                kept.append(bytes(10_000))

        for _ in range(256):
            if os.fork() == 0:
                work()
                os._exit(0)
        while True:
            try:
                os.wait()
            except ChildProcessError:
                break
    """
    result = run.program(source)
    assert (len(result.report["watched"]), len(result.leak()["processes"])) == (257, 256)
    assert result.leak()["bytes"] == pytest.approx(10_000, rel=0.05)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can change user")
def test_a_worker_that_drops_root_is_followed(run):
    source = """
        import os
        kept = []
        if os.fork() == 0:
            os.setuid(65534)
            for _ in range(300):
                kept.append(bytes(100_000))
            os._exit(0)
        os.wait()
    """
    assert run.program(source).leak()["cause"] == "main > kept"


def test_a_process_that_is_out_of_reach_is_a_doubt(run):
    source = """
        import os, resource, time
        for step in range(800):
            time.sleep(0.01)
            if step == 100:
                resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    """
    result = run.program(source)
    result.doubt()
    assert [doubt["kind"] for doubt in result.report["doubts"]] == ["lost-contact"]
    assert [process["followed"] for process in result.report["watched"]] == [False]


@pytest.mark.parametrize("steps", [560, 600])
def test_a_chain_whose_tail_is_charged_to_a_cursor_has_not_stopped(run, steps):
    source = f"""
        import itertools, time
        def main():
            live, backup = itertools.tee(bytes(100_000) for _ in range({steps}))
            for frame in live:
                time.sleep(0.002)
        main()
    """
    assert run.program(source).leak()["cause"] == "main > backup"
