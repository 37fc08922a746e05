"""Memory in the variables of tasks and threads that do not end."""

import pytest

WAITING_TASKS = """
    import asyncio, stanch
    READY, results = asyncio.Event(), []
    async def handle():
        buffer = bytearray(20_000)
        await READY.wait()
    async def start_all():
        for _ in range(500):
            {step}
            await asyncio.sleep(0)
    async def main():
        await start_all()
        {end}
    asyncio.run(main())
    results.clear()
"""
START = "asyncio.create_task(handle())"


@pytest.mark.parametrize("step", [START, f"{START}; stanch.step()"], ids=["loop", "explicit"])
def test_tasks_that_are_cancelled_with_their_event_loop_were_not_released(run, python, step):
    leak = run.program(WAITING_TASKS.format(step=step, end=""), python=python).leak()
    assert leak["cause"] == "main > READY"
    assert leak["total_bytes"] == pytest.approx(500 * 21_000, rel=0.1)


def test_tasks_that_finish_before_their_event_loop_does_were_released(run, python):
    source = WAITING_TASKS.format(step=START, end="READY.set(); await asyncio.sleep(0.01)")
    run.program(source, python=python).assert_clean()


def test_a_list_that_is_emptied_after_an_event_loop_was_released(run, python):
    source = WAITING_TASKS.format(step="results.append(bytes(20_000))", end="")
    run.program(source, python=python).assert_clean()


def test_the_variables_of_many_threads_in_one_function_are_one_holder(run, python):
    source = """
        import threading, time
        stop = threading.Event()
        def work(number):
            buffer = bytearray(200_000)
            stop.wait()
        for number in range(300):
            threading.Thread(target=work, args=[number], daemon=True).start()
            time.sleep(0.002)
    """
    leaks = {leak["cause"]: leak for leak in run.program(source, python=python).leaks()}
    assert leaks["work > buffer"]["total_bytes"] == pytest.approx(300 * 200_000, rel=0.1)
    assert len(leaks["work > buffer"]["paths"]) == 1
