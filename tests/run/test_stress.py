"""Programs that are hard on the ledger and the capture. Each also leaks, so that it is captured."""

import glob
import sys
import textwrap

import pytest
from run_kit import ask

HAZARDS = {
    "64 threads": """
        import threading
        go, done = threading.Barrier(65), threading.Barrier(65)
        def churn():
            while True:
                go.wait()
                [bytearray(size) for size in (10, 1000, 200_000)]
                done.wait()
        for _ in range(64):
            threading.Thread(target=churn, daemon=True).start()
        def hazard():
            go.wait(), done.wait()
    """,
    "thousands of short threads": """
        import threading
        def hazard():
            threads = [threading.Thread(target=bytearray, args=(50_000,)) for _ in range(40)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
    """,
    "threads that allocate without the GIL": """
        import threading, zlib
        def churn():
            while True:
                zlib.decompress(zlib.compress(bytes(50_000)))
        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        def hazard():
            pass
    """,
    "a fork in each step": """
        import os
        def hazard():
            if (pid := os.fork()) == 0:
                os._exit(len(bytes(7)))
            assert os.wait() == (pid, 7 << 8)
    """,
    "exec": """
        import subprocess
        def hazard():
            assert subprocess.check_output(["echo", "word"]) == b"word\\n"
    """,
    "dlopen and dlclose": """
        import _ctypes, os
        def hazard():
            _ctypes.dlclose(_ctypes.dlopen(os.environ["HOLDERS"]))
    """,
    "subinterpreters": """
        import sys
        module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        other = module.create()
        def hazard():
            module.run_string(other, "data = [bytes(1000) for _ in range(10)]")
        import atexit; atexit.register(module.destroy, other)
    """,
    "gc.freeze": """
        import gc
        def hazard():
            gc.freeze()
    """,
    "objects that misbehave": """
        import os
        def never(*_):
            os._exit(77)
        class Meta(type):
            __repr__ = __getattr__ = __instancecheck__ = never
        class Hostile(metaclass=Meta):
            __repr__ = __str__ = __getattr__ = __getattribute__ = __eq__ = __len__ = __sizeof__ = never
            __class__ = property(never)
            __hash__ = object.__hash__
        class Phoenix:
            def __del__(self):
                globals()["risen"] = self
        def hazard():
            kept.append({Hostile(): Hostile()})
            bird = Phoenix()
            bird.me = bird
    """,
    "unmapped and guard pages": """
        import ctypes, mmap
        libc = ctypes.CDLL(None)
        pages = mmap.mmap(-1, 3 * 4096, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        pages.write(bytes(3 * 4096))
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        assert libc.mprotect(ctypes.c_void_p(start), 4096, 0) == 0
        assert libc.syscall(11, ctypes.c_void_p(start + 4096), ctypes.c_size_t(4096)) == 0
        block = ctypes.c_void_p()
        libc.posix_memalign(ctypes.byref(block), 4096, 8192)
        assert libc.mprotect(block, 4096, 0) == 0
        import atexit, os; atexit.register(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(pages)))
        def hazard():
            pass
    """,
    "tracemalloc": """
        import tracemalloc
        tracemalloc.start()
        def hazard():
            pass
    """,
}
STEP = "\nkept = []\ndef step():\n    hazard()\n    kept.append(bytes(100_000))\n"


def check(result):
    finding = result.leaks()[0]
    assert finding["cause"] == "work > kept" and result.stderr == "", result
    assert finding["bytes"] == pytest.approx(100_000, rel=0.05)


@pytest.mark.parametrize("hazard", HAZARDS)
def test_hazard(run, python, holders, hazard):
    check(run.function(textwrap.dedent(HAZARDS[hazard]) + STEP, "--steps=64", python=python, env=holders))


def test_greenlets(run):
    source = """
        import greenlet
        def dive(depth):
            return dive(depth - 1) if depth else [greenlet.getcurrent().parent.switch() for _ in range(999)]
        divers = [greenlet.greenlet(dive) for _ in range(50)]
        def hazard():
            [diver.switch(30) for diver in divers]
    """
    check(run.function(textwrap.dedent(source) + STEP, "--steps=64"))


@pytest.mark.parametrize("setting", ["PYTHONMALLOC=malloc", "PYTHONMALLOC=debug", "PYTHONDEVMODE=1"])
def test_other_python_allocators(run, python, setting):
    source = "def hazard(): pass" + STEP
    check(run.function(source, "--steps=64", python=python, env=dict([setting.split("=")])))


@pytest.mark.parametrize("library", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_on_top_of_a_preloaded_allocator(run, library):
    found = glob.glob(f"/usr/lib*/{library}") + glob.glob(f"/usr/lib/*/{library}")
    if not found:
        pytest.skip(f"{library} is not installed")
    source = "import torch\ndef hazard(): torch.ones(1000).sum()" + STEP
    check(run.function(source, "--steps=64", env={"LD_PRELOAD": found[0]}))


def test_the_debug_allocator_keeps_its_pattern_and_its_guards(run, python):
    source = """
        import ctypes
        api = ctypes.pythonapi
        api.PyMem_Malloc.restype = api.PyMem_Realloc.restype = ctypes.c_void_p
        block = api.PyMem_Malloc(3)
        print(ctypes.string_at(block, 8).hex())
        print(ctypes.string_at(api.PyMem_Realloc(ctypes.c_void_p(block), 40), 48).hex())
    """
    options = {"python": python, "env": {"PYTHONMALLOC": "debug"}}
    watched = run.program(source, **options).stdout
    assert watched.startswith("cdcdcdfd") and watched.startswith(run.alone("main.py", **options))


def test_the_allocator_keeps_its_name_and_the_ledger_its_hooks(run, python):
    source = """
        import ctypes
        name = getattr(ctypes.pythonapi, "_PyMem_GetCurrentAllocatorName")
        name.restype = ctypes.c_char_p
        def hazard():
            assert name() == b"pymalloc"
    """
    if "libpython" not in ask(python, "open('/proc/self/maps').read()"):
        pytest.skip("the interpreter is linked statically")
    source = textwrap.dedent(source) + STEP.replace("bytes(100_000)", "[bytes(459) for _ in range(200)]")
    check(run.function(source, "--steps=64", python=python))


LIMIT = """
import mmap, resource, threading
def leave(spare):
    used = int(open("/proc/self/statm").read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20),) * 2)
kept = []
"""
# Each takes nine tenths of 640 MiB, where the ledger's tables would take half as much again.
FILLERS = {
    "objects": "for _ in range(576): kept.append([bytes(463) for _ in range(2000)])",
    "malloc": "for _ in range(576): kept.append(bytearray(1 << 20))",
    "realloc": "for _ in range(64): kept.append(bytes(4 << 20))\nblock = bytearray(99_999)\nblock *= 3300",
    "realloc in place": "block = bytearray(288 << 20)\nfor _ in range(32): kept.append(bytes(4 << 20))\n"
    "from ctypes import c_ssize_t, py_object, pythonapi\n"
    "pythonapi.PyByteArray_Resize(py_object(block), c_ssize_t(448 << 20))",
    "mmap": "for _ in range(64): kept.append(bytes(4 << 20))\nmmap.mmap(-1, 320 << 20)",
    "a thread's stack": """
for _ in range(64): kept.append(bytes(4 << 20))
threading.stack_size(320 << 20)
threading.Thread(target=int).start()""",
}


def check_limited(run, source, **options):
    result = run.program(f"{LIMIT}{source}\nprint('done')", **options)
    assert run.alone("main.py", **options) == "done\n"
    assert result.stdout == "done\n" and result.status in (1, 125) and result.has_only_its_report(), result
    return result


def has_given_up(result):
    return "ledger-incomplete" in [doubt["kind"] for doubt in result.report["doubts"]]


@pytest.mark.parametrize("spare", [8, 64, 512])
def test_a_tight_address_space_changes_nothing_and_never_passes_as_clean(run, python, spare):
    check_limited(run, f"leave({spare})\nfor _ in range(100): kept.append(bytes(30_000))", python=python)


@pytest.mark.parametrize("filler", FILLERS)
def test_the_ledger_gives_up_its_tables_before_a_request_fails(run, filler):
    assert has_given_up(check_limited(run, f"leave(640)\n{FILLERS[filler]}"))


def test_the_tables_are_given_up_while_other_threads_allocate(run):
    source = """
import zlib
ready = threading.Barrier(9)
def churn():
    zlib.compress(bytes(1000)), ready.wait()
    while True:
        zlib.compress(b"", 1)
for _ in range(8):
    threading.Thread(target=churn, daemon=True).start()
ready.wait(), leave(640)
"""
    assert has_given_up(check_limited(run, source + FILLERS["malloc"]))


def test_a_child_of_a_fork_among_busy_threads_gives_up_its_tables_too(run):
    source = """
import os, warnings, zlib
warnings.simplefilter("ignore")
def churn():
    while True:
        zlib.compress(b"", 1)
for _ in range(8):
    threading.Thread(target=churn, daemon=True).start()
for _ in range(20):
    if not os.fork():
        leave(300)
        kept += [mmap.mmap(-1, 1 << 20), *(bytes(20 << 20) for _ in range(14))]
        os._exit(0)
    assert os.wait()[1] == 0
"""
    result = run.program(f"{LIMIT}{source}\nprint('done')")
    assert result.stdout == "done\n" and result.has_only_its_report(), result


def test_a_leak_that_runs_into_the_limit_keeps_its_holder(run):
    result = run.program(
        f"{LIMIT}import time\nleave(1500)\nwhile True: kept.append(bytes(1 << 20)), time.sleep(0.001)"
    )
    assert result.leak()["cause"] == "main > kept" and "MemoryError" in result.stderr


def test_a_request_that_could_never_be_met_costs_the_ledger_nothing(run):
    source = "leave(2000)\ndef hazard():\n    try: bytes(1 << 40)\n    except MemoryError: pass"
    check(run.function(LIMIT + source + STEP, "--steps=64"))


def test_a_small_limit_from_the_shell_leaves_room_for_the_program(run):
    run.write("main.py", "kept = []\nfor _ in range(120): kept.append(bytes(1 << 20))\nprint('done')")
    result = run("sh", "-c", f"ulimit -v 190000 && '{sys.executable}' main.py")
    assert result.stdout.startswith("done\n") and result.status in (1, 125), result


def test_stale_bytes_that_lead_to_an_instance_and_so_to_type_are_no_class(run, python):
    source = """
        import ctypes
        ctypes.pythonapi.PyObject_Calloc.restype = ctypes.c_void_p
        def block(size, words):
            address = ctypes.pythonapi.PyObject_Calloc(1, size)
            for offset, value in words.items():
                ctypes.c_size_t.from_address(address + offset).value = value
            return address
        # Read as a metaclass, this has every flag.
        instance = bytes([255]) * 1000
        TYPE, BASIC_SIZE, FLAGS, TRAVERSE, HAS_GC = 8, 32, 168, 184, 1 << 14
        false_class = block(2000, {TYPE: id(instance), BASIC_SIZE: 16, FLAGS: HAS_GC, TRAVERSE: 1 << 60})
        false_object = block(64, {16: 1, 16 + TYPE: false_class})
        def hazard(): pass
    """
    assert run.function(textwrap.dedent(source) + STEP, python=python).leak()["cause"] == "work > kept"
