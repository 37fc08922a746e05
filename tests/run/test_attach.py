"""`stanch attach` on jobs that stanch did not start."""

import ctypes.util
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from attach_kit import Attacher, holder, thread_names
from run_kit import MIB, route, wait_until

HOLDING = """
blob = bytearray(40 << 20)
# What lies behind the characters of these keys was never zeroed, and looks like pointers into the blob.
table = {str(n): [n] * 10 for n in range(50_000)}
def main():
    batch = [bytes(1 << 20) for _ in range(8)]
    pause()
main()
"""
WORKING = """
import collections, functools, time
recent, history = collections.deque(maxlen=200), []
@functools.lru_cache(128)
def cached(n):
    return bytes(50_000)
def step(n):
    recent.append(bytes(30_000))
    cached(n)
    if {leaks}:
        history.append(bytes(20_000))
for n in range(3000):
    if n == 1000:
        pause()
    step(n)
    time.sleep(0.001)
pause()
"""
BUSY = """
import hashlib, json, os, threading, zlib
stop, failures = threading.Event(), []
def work(seed):
    data = [{"n": n, "text": str(seed) * n} for n in range(300)]
    while not stop.is_set():
        packed = zlib.compress(json.dumps(data).encode())
        hashlib.sha256(bytes(200_000)).digest()
        if json.loads(zlib.decompress(packed)) != data:
            failures.append(seed)
threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
for thread in threads:
    thread.start()
pause()
stop.set()
for thread in threads:
    thread.join()
print(failures)
"""


@pytest.fixture
def attach(tmp_path):
    with Attacher(tmp_path) as attacher:
        yield attacher


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_one_look_gives_the_holders_and_leaves_no_thread(attach, python):
    job = attach.job(HOLDING, python=python)
    for _ in range(2):
        result = attach(job.pid)
        assert (result.status, result.report["verdict"]) == (0, "inconclusive"), result
        blob = holder(result, "job.blob")
        assert (blob["bytes"], blob["shared_bytes"]) == (pytest.approx(40 * MIB, rel=0.01), 0)
        assert holder(result, "main.batch")["bytes"] == pytest.approx(8 * MIB, rel=0.01)
        wait_until(lambda: len(thread_names(job.pid)) == 1)
        assert children(job.pid) == []
    attach.assert_ends_well(job)


def test_what_a_moved_tuple_has_left_in_an_array_is_no_object(attach):
    source = """
    import ctypes
    allocate = ctypes.pythonapi.PyMem_Malloc
    allocate.restype = ctypes.POINTER(ctypes.c_size_t)
    kept, block = bytes(30 << 20), allocate(64)
    block[0], block[1], block[2], block[3], block[4] = id(kept), 0, 1, id(tuple), 1 << 40
    pause()
    """
    assert holder(attach(attach.job(source).pid), "job.kept")["bytes"] >= 30 * MIB


def test_a_leak_gets_its_holder_its_size_and_its_line(attach, python):
    job = attach.job(WORKING.format(leaks=True), python=python)
    result = attach.follow(job)
    assert holder(result, "job.history")["bytes"] == pytest.approx(3000 * 20_000, rel=0.02)
    leak = result.leak()
    assert "!.history" in route(leak["paths"][0])
    assert leak["bytes"] == pytest.approx(20_000, rel=0.1)
    assert "history.append" in leak["stored_at"][0]["source"]
    attach.assert_ends_well(job)


def test_full_caches_whose_items_are_all_replaced_are_clean(attach):
    job = attach.job(WORKING.format(leaks=False))
    attach.follow(job).assert_clean()
    attach.assert_ends_well(job)


MADE_ANEW_ONCE = """
import time
buffer = bytearray(40 << 20)
for n in range(1500):
    if n == 100:
        pause()
    if n == 700:
        buffer = buffer * {factor}
    time.sleep(0.001)
pause()
"""


def test_a_buffer_that_doubles_once_in_a_visit_is_not_called_clean(attach):
    assert "job > buffer gained 40" in attach.follow(attach.job(MADE_ANEW_ONCE.format(factor=2))).doubt()


def test_a_buffer_that_is_replaced_once_in_a_visit_is_clean(attach):
    attach.follow(attach.job(MADE_ANEW_ONCE.format(factor=1))).assert_clean()


def test_buffers_from_before_the_visit_are_counted_with_the_new_ones(attach):
    source = """
        import time
        kept = [bytearray(100_000) for _ in range(100)]
        pause()
        for _ in range(200):
            kept.append(bytearray(100_000))
            time.sleep(0.005)
        pause()
    """
    job = attach.job(source)
    assert holder(attach.follow(job), "job.kept")["what"].startswith("300 bytearray objects")
    attach.assert_ends_well(job)


def test_tensors_are_told_by_use_and_followed_through_autograd(attach, torch_python):
    source = """
    import torch
    model, total = torch.nn.Linear(1024, 1024), 0
    optimizer = torch.optim.Adam(model.parameters())
    for n in range(160):
        if n == 10:
            pause()
        model(torch.ones(4, 1024)).sum().backward()
        optimizer.step()
        total = total + model(torch.ones(64, 1024)).sum()
    pause()
    """
    job = attach.job(source, python=torch_python)
    result = attach.follow(job)
    by_use = {each["use"]: each["bytes"] for each in reversed(result.report["holders"])}
    for use, size in [("weights", 4), ("gradients", 4), ("optimizer", 8)]:
        assert by_use[use] == pytest.approx(size * MIB, rel=0.02), result
    assert {each["name"] for each in result.report["holders"] if each["use"] == "activations"} == {
        "job.total"
    }
    path = route(result.leak()["paths"][0])
    assert "!.total" in path
    assert "AddmmBackward" in path
    attach.assert_ends_well(job)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_workers_are_followed(attach, method):
    source = f"""
    import multiprocessing, time
    seen = []
    def work(barrier):
        barrier.wait()
        barrier.wait()
        for _ in range(1000):
            seen.append(bytes(50_000))
            time.sleep(0.002)
        barrier.wait()
        barrier.wait()
    if __name__ == "__main__":
        context = multiprocessing.get_context("{method}")
        barrier = context.Barrier(3)
        workers = [context.Process(target=work, args=[barrier]) for _ in range(2)]
        for worker in workers:
            worker.start()
        for _ in range(2):
            barrier.wait()
            pause()
            barrier.wait()
    """
    job = attach.job(source)
    leak = attach.follow(job, children(job.pid)).leak()
    assert ".seen" in route(leak["paths"][0])
    assert leak["bytes"] == pytest.approx(50_000, rel=0.1)
    attach.assert_ends_well(job)


@pytest.mark.parametrize(
    "call",
    [
        "signal.sigwait([signal.SIGUSR1])",
        "select.select([reader], [], [])",
        "os.read(reader, 1)",
        # The C library's own call is not tried again by Python.
        "assert ctypes.CDLL(None).read(reader, ctypes.create_string_buffer(1), 1) == 1",
    ],
)
def test_a_blocked_call_goes_on_as_before(attach, call):
    source = f"""
    import ctypes, os, select, signal
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    reader, kept = 0, bytes(30 << 20)
    print("paused", flush=True)
    {call}
    print("woken")
    """
    job = attach.job(source)
    assert holder(attach(job.pid), "job.kept")["bytes"] >= 30 * MIB
    assert job.poll() is None
    job.send_signal(signal.SIGUSR1)
    attach.assert_ends_well(job, "woken\n")


def test_a_busy_job_with_threads_is_unharmed(attach):
    job = attach.job(BUSY)
    for _ in range(10):
        assert attach(job.pid).status == 0
    attach.assert_ends_well(job, "[]\n")


def test_the_job_is_left_as_it_was_when_stanch_is_killed(attach):
    job = attach.job(WORKING.format(leaks=True) + "print(sys.gettrace(), sys.getprofile())")
    attach.begin_following(job).kill()
    attach.go_on(job)
    wait_until(lambda: len(thread_names(job.pid)) == 1)
    assert holder(attach(job.pid), "job.history")["bytes"] == pytest.approx(3000 * 20_000, rel=0.02)
    attach.assert_ends_well(job, "None None\n")


def test_a_job_that_ends_meanwhile_keeps_its_verdict(attach):
    job = attach.job(WORKING.format(leaks=True))
    stanch = attach.begin_following(job)
    attach.go_on(job)
    attach.assert_ends_well(job)
    assert "!.history" in route(attach.finish(stanch).leak()["paths"][0])


def test_a_watched_job_gives_its_report_so_far(attach):
    job = attach.job(WORKING.format(leaks=True), launcher=["stanch", "watch"])
    attach.go_on(job)
    result = wait_until(lambda: (result := attach(job.pid)).report["findings"] and result)
    assert "!.history" in route(result.leak()["paths"][0])
    assert holder(result, "job.history")["bytes"] == pytest.approx(3000 * 20_000, rel=0.02)
    assert "held on the host" not in job.communicate("\n")[1]


def test_the_table_is_of_the_worker_that_has_most_and_not_of_a_parent_that_has_read_files(attach):
    source = """
    import mmap, os
    with open("library", "w+b", buffering=0) as file:
        file.write(bytes(60 << 20))
        library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    library.find(b"x")
    if os.fork() == 0:
        cache = b"x" * (20 << 20)
        pause()
    else:
        os.wait()
    """
    assert holder(attach(attach.job(source).pid), "job.cache")


def test_a_launcher_stands_for_its_job(attach):
    job = attach.job(HOLDING, launcher=["sh", "-c", '"$@"; true', "sh"])
    assert holder(attach(job.pid), "job.blob")


def test_what_is_no_python_or_no_longer_there_is_named(attach):
    process = attach.spawn("cat")
    assert "is not Python" in attach(process.pid).doubt()
    process.communicate()
    assert f"There is no process {process.pid}" in attach(process.pid).doubt()


def test_a_stopped_job_stays_so(attach):
    job = attach.job(HOLDING)
    job.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)
    assert f"kill -CONT {job.pid}" in attach(job.pid).doubt()
    job.send_signal(signal.SIGCONT)
    attach.assert_ends_well(job)


def test_a_second_visit_at_once_is_refused(attach):
    job = attach.job(HOLDING)
    attach.begin_following(job)
    assert "another stanch attach" in attach(job.pid).doubt()
    attach.assert_ends_well(job)


@pytest.mark.parametrize(
    ("variable", "value", "told"),
    [("LD_PRELOAD", ctypes.util.find_library("jemalloc"), "jemalloc"), ("PYTHONMALLOC", "debug", "-X dev")],
)
def test_a_heap_that_cannot_be_walked_is_refused(attach, variable, value, told):
    job = attach.job(HOLDING, env={variable: value or pytest.skip("it needs jemalloc")})
    assert told in attach(job.pid).doubt()
    attach.assert_ends_well(job)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to become another user")
@pytest.mark.parametrize("launcher", [[], ["stanch", "watch"]], ids=["plain", "watched"])
def test_another_user_cannot_ask(attach, launcher):
    job = attach.job(HOLDING, launcher=launcher)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        stanch = shutil.copy(shutil.which("stanch"), folder)
        asker = attach.spawn(stanch, "attach", job.pid, user=65534)
        told = " ".join(asker.communicate()[0].split())
    assert asker.returncode == 125
    assert "belongs to another user" in told
    assert "blob" not in told


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to become another user")
def test_root_can_ask_a_job_that_has_changed_its_user(attach):
    job = attach.job("import os\nos.setuid(65534)\n" + HOLDING)
    assert holder(attach(job.pid), "job.blob")
    attach.assert_ends_well(job)
