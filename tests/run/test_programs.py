"""Whole programs: that they run as they would alone, and that their steps are found."""

import signal
import sys

import pytest
from run_kit import MIB, route

LOOP = """
    import itertools, time

    kept = []

    def handle():
        kept.append(bytes(100_000))

    for number in itertools.count():
        handle()
        time.sleep(0.001)
        if number == 300:
            print("going", flush=True)
"""

TRAINING = """
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())

    def main():
        batches = []
        for _ in range(300):
            batch = torch.randn(256, 64)
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            batches.append(batch)
            print(loss.item().hex())

    main()
"""


@pytest.mark.parametrize("form", [["main.py"], ["-m", "main"]], ids=["script", "module"])
def test_a_program_sees_what_it_would_alone(run, python, form):
    run.write("custom/sitecustomize.py", "import sys; sys.customised = True")
    run.write(
        "main.py",
        """
        import signal, sys, threading
        print(sys.argv, __name__, sys.path, sys.stdin.read(), sys.customised, threading.enumerate()[1:])
        print([signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCHLD, signal.SIGUSR1)])
        """,
    )
    options = {"python": python, "stdin": "typed", "env": {"PYTHONPATH": str(run.folder / "custom")}}
    alone = run.alone(*form, "--steps", "3", **options)
    assert run(*form, "--steps", "3", **options).stdout.startswith(alone)


def test_a_training_run_has_the_same_losses_and_its_leak_is_found(run, torch_python):
    result = run.program(TRAINING, python=torch_python)
    assert result.stdout.startswith(run.alone("main.py", python=torch_python))
    finding = result.leak()
    assert (result.report["step"], result.report["steps"]) == ("an optimizer step", 300)
    assert route(finding["paths"][0]) == "frame of main !local batches list [*] Tensor ~ float32[256, 64]"
    assert finding["bytes"] == pytest.approx(256 * 64 * 4, rel=0.02)


def test_calls_of_the_outermost_module_are_steps(run):
    result = run.program(
        """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU())
        outputs = [model(torch.randn(256, 64)).detach() for _ in range(200)]
        """
    )
    assert result.report["step"] == "a call of the outermost module"
    assert result.leak()["bytes"] == pytest.approx(256 * 64 * 4, rel=0.02)


@pytest.mark.parametrize(
    "flags, step",
    [
        ([], "a round of the loop at main.py:8"),
        (["--step-at=handle"], "a call of handle"),
        (["--step-at=main.py:10"], "a pass of main.py:10"),
    ],
)
def test_steps_stops_a_program_that_never_ends(run, python, flags, step):
    result = run.program(LOOP, "--steps=100", *flags, python=python)
    assert (result.report["step"], result.report["steps"]) == (step, 100)
    assert result.leak()["bytes"] == pytest.approx(100_000, rel=0.02)


def test_explicit_steps_override_a_loop(run):
    source = """
        import stanch
        kept = []
        for number in range(900):
            kept.append(bytes(9000))
            number % 3 or stanch.step()
    """
    result = run.program(source)
    assert (result.report["steps"], result.leak()["bytes"]) == (300, pytest.approx(27_000, rel=0.02))


def test_time_stops_a_program(run):
    result = run.program(LOOP, "--time=4s")
    assert result.leak()["cause"] == "main > kept" and "time was up" in result.report["ended"]


def test_an_interrupt_still_gives_a_report(run):
    run.write("main.py", LOOP)
    process = run.start("main.py")
    assert process.stdout.readline() == "going\n"
    process.send_signal(signal.SIGINT)
    result = run.finish(process)
    assert result.leak()["cause"] == "main > kept" and "SIGINT" in result.report["ended"]


def test_a_service_without_a_loop_of_its_own_is_stepped_by_its_handler(run):
    result = run.program(
        """
        import asyncio

        sessions = []

        def request():
            sessions.append(bytes(50_000))
            loop.call_later(0.01, request if len(sessions) < 1200 else loop.stop)

        loop = asyncio.new_event_loop()
        request()
        loop.run_forever()
        """
    )
    assert (result.report["step"], result.leak()["cause"]) == ("a call of request", "main > sessions")


def test_a_service_that_runs_no_code_of_the_user_s_is_stepped_by_the_clock(run):
    source = """
        import time
        sessions, requests = [], map(time.sleep, [0.01] * 400)
        sessions.extend(map(bytes, map({None: 50_000}.get, requests)))
    """
    result = run.program(source)
    assert (result.report["step"], result.leak()["cause"]) == ("a tenth of a second", "main > sessions")


def test_a_list_that_is_cleared_each_epoch_is_no_leak(run):
    source = "kept = []\nfor n in range(1090):\n    kept.append(bytes(100_000))\n    n % 100 or kept.clear()"
    run.program(source).assert_clean()


@pytest.mark.parametrize(
    "death, ended",
    [("raise MemoryError", "status 1"), ("os.kill(os.getpid(), 9)", "when memory runs out")],
    ids=["MemoryError", "killed"],
)
def test_a_program_that_dies_leaves_what_was_known(run, death, ended):
    result = run.program(f"import os\nkept = []\nfor _ in range(100): kept.append(bytes(1 << 20))\n{death}")
    assert result.leak()["cause"] == "main > kept" and ended in result.report["ended"]


def test_the_forecast_uses_the_tightest_limit(run):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, -1))
        kept = []
        for _ in range(200):
            kept.append(bytes(1 << 20))
    """
    forecast = run.program(source).report["forecast"]
    assert forecast["limit"] == "the limit on address space"
    assert forecast["steps_left"] == pytest.approx(forecast["free_bytes"] / MIB, rel=0.01)


def test_a_command_that_starts_python_through_a_shell(run):
    run.write("main.py", LOOP)
    assert run("--steps=64", "sh", "-c", f"ls >/dev/null && '{sys.executable}' main.py; true").leak()


def test_a_script_keeps_its_name_while_a_thread_outlives_it(run):
    source = """
        import threading

        kept = []

        def handle():
            kept.append(bytes(100_000))

        def serve():
            threading.main_thread().join()
            for _ in range(200):
                handle()

        threading.Thread(target=serve).start()
    """
    assert run.program(source, "--step-at=handle").leak()["cause"] == "main > kept"


LATE_LEAK = """
    import sys, time
    {set_up}
    def main():
        loaded, late = [], []
        for number in range(600):
            loaded.extend(bytes(1 << 20) for _ in range(number < 100))
            late.extend(bytes(20_000) for _ in range(number > 300))
            {step}
        {end}
    main()
"""


@pytest.mark.parametrize("end", ["return", "sys.exit()"])
def test_a_function_with_explicit_steps_is_looked_at_before_its_variables_go(run, python, end):
    source = LATE_LEAK.format(set_up="import stanch", step="stanch.step()", end=end)
    assert run.program(source, python=python).leak()["cause"] == "main > late"


@pytest.mark.parametrize("end", ["return", "asyncio.current_task().cancel(); await asyncio.sleep(10)"])
def test_a_coroutine_is_looked_at_before_its_variables_go(run, python, end):
    source = LATE_LEAK.format(set_up="import asyncio, contextlib", step="await asyncio.sleep(0)", end=end)
    source = source.replace("def main", "async def main").replace(
        "    main()", "    with contextlib.suppress(asyncio.CancelledError): asyncio.run(main())"
    )
    assert run.program(source, python=python).leak()["cause"] == "main > late"


def test_a_training_function_is_looked_at_before_its_variables_go(run, torch_python):
    set_up = "import torch; optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)"
    source = LATE_LEAK.format(set_up=set_up, step="optimizer.step()", end="return")
    assert run.program(source, python=torch_python).leak()["cause"] == "main > late"


def test_a_frame_that_goes_inside_another_leaves_nothing_to_mistake_a_subinterpreters_for(run, python):
    source = """
        import faulthandler, sys, stanch
        faulthandler.dump_traceback_later(60, exit=True)
        module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        other = module.create()
        def inner():
            return sys._getframe()
        def train():
            for _ in range(50):
                stanch.step()
            return inner()
        FRAMES_OF_MANY_SIZES = '''if True:
            import sys
            frames = []
            for count in range(8):
                exec("def own(): " + "".join(f"v{n} = 0; " for n in range(count)) + "return sys._getframe()")
                frames += [own() for _ in range(3000)]
            del frames
        '''
        train()
        module.run_string(other, FRAMES_OF_MANY_SIZES)
        module.destroy(other)
    """
    assert run.program(source, python=python).report["ended"] == "The program ran to its end."


def test_a_long_chain_of_frames_is_freed_without_filling_the_stack(run, python):
    source = """
        import sys, stanch
        def link(earlier):
            return sys._getframe()
        def train():
            for _ in range(50):
                stanch.step()
            chain = None
            for _ in range(300_000):
                chain = link(chain)
            del chain
            stanch.step()
        train()
    """
    assert run.program(source, python=python).report["ended"] == "The program ran to its end."


def test_a_coroutine_that_goes_on_is_not_called_again(run, python):
    source = """
        import asyncio
        kept = []
        async def handle():
            for _ in "ab":
                await asyncio.sleep(0)
            kept.append(bytes(50_000))
        async def main():
            for _ in range(300):
                await handle()
        asyncio.run(main())
    """
    result = run.program(source, "--step-at", "handle", python=python)
    assert result.leak()["bytes"] == pytest.approx(50_000, rel=0.05)
