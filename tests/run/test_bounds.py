"""Holders that are still filling are clean if something bounds them, and leak if it only looks so."""

import textwrap

import pytest
from run_kit import route, version

PRELUDE = """
import collections, functools, heapq, itertools, logging.handlers, queue
calls = itertools.count(1000)
def item(): return bytearray(20_000)
"""

LINKED_LIST = """
class Node:
    def __init__(self, key=None, value=None):
        self.key, self.value, self.before, self.after = key, value, self, self
class Cache:
    def __init__(self, capacity):
        self.capacity, self.nodes, self.head = capacity, {}, Node()
    def unlink(self, node):
        node.before.after, node.after.before = node.after, node.before
    def put(self, key, value):
        node = self.nodes[key] = Node(key, value)
        node.before, node.after = self.head.before, self.head
        node.before.after = self.head.before = node
        if len(self.nodes) > self.capacity:
            oldest = self.head.after
            del self.nodes[oldest.key]
            self.unlink(oldest)
cache = Cache(5000)
def step(): cache.put(next(calls), item())
"""

TWO_TABLES = """
class Cache:
    def __init__(self):
        self.__values, self.__notes, self.__used, self.log = {}, {}, 0, []
    def __setitem__(self, key, value):
        while self.__used + len(value) > 100 << 20:
            self.evict(next(iter(self.__values)))
        self.__values[key], self.__notes[key] = value, item()
        self.__used += len(value)
    def evict(self, key):
        self.__used -= len(self.__values.pop(key))
        del self.__notes[key]
cache = Cache()
def step(): cache[next(calls)] = item()
"""

# Each reads its limit from a different place in the interpreter's memory.
OWNERS = {
    "closure": """
        def remember(limit):
            kept = []
            def step():
                kept.append(item())
                del kept[:-limit]
            return step
        step = remember(5000)
        """,
    "defaults": """
        def step(kept={}, *, limit=5e3):
            if len(kept) >= limit: kept.clear()
            kept[next(calls)] = item()
        """,
    "subclass": """
        class Recent(collections.OrderedDict):
            limit = 5000
            def __setitem__(self, key, value):
                super().__setitem__(key, value)
                if len(self) > self.limit: del self[next(iter(self))]
        recent = Recent()
        def step(): recent[next(calls)] = item()
        """,
    "slots and a property": """
        class Batch:
            __slots__ = ["rows", "settings"]
            def __init__(self): self.rows, self.settings = [], {"size": 5000}
            @property
            def is_full(self): return len(self.rows) >= self.settings["size"]
            def add(self, row):
                self.rows.append(row)
                if self.is_full: self.rows = []
        batch = Batch()
        def step(): batch.add(item())
        """,
    "generator": """
        def consume(limit):
            kept = []
            while True:
                kept.append(item())
                if len(kept) > limit: kept.pop(0)
                yield
        consumer = consume(5000)
        def step(): next(consumer)
        """,
    "queue": "jobs = queue.Queue(5000)\ndef step(): jobs.put(item())",
}

BOUNDED = {
    "linked list": LINKED_LIST,
    "two tables and a byte budget": TWO_TABLES,
    "deque": "kept = collections.deque(maxlen=5000)\ndef step(): kept.append(item())",
    "lru_cache": "load = functools.lru_cache(5000)(lambda key: item())\ndef step(): load(next(calls))",
    "free slots": "slots = [None] * 5000\ndef step(): slots[next(calls)] = item()",
    "a new list each time": """
        kept = []
        def step():
            global kept
            kept = (kept + [item()])[-5000:]
        """,
    "a limit on each entry": """
        kept = collections.defaultdict(list)
        def step():
            key = next(calls) % 2
            kept[key].append(item())
            if len(kept[key]) > 5000: kept[key].pop(0)
        """,
    "log buffer": """
        log = logging.getLogger("buffered")
        log.addHandler(logging.handlers.MemoryHandler(5000, target=logging.NullHandler()))
        def step(): log.warning("%s", item())
        """,
    "regular expressions": "import re\ndef step(): re.compile(f'user{next(calls)}-[a-z]+' * 20)",
    "native slots": """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.calloc.restype = libc.malloc.restype = ctypes.c_void_p
        used = itertools.count()
        owner = ctypes.c_void_p(libc.calloc(5000, 8))
        array = ctypes.cast(owner, ctypes.POINTER(ctypes.c_void_p))
        def step(): array[next(used)] = libc.malloc(20_000)
        """,
}

LEAKS = {
    "a list beside a cache": (
        TWO_TABLES.replace("self.__used += len(value)", "self.__used += len(value); self.log.append(item())"),
        "log",
    ),
    "a second holder of the same items": (
        TWO_TABLES.replace("self.__used += len(value)", "self.__used += len(value); self.log.append(value)"),
        "cache",
    ),
    "links that are never unlinked": (LINKED_LIST.replace("self.unlink(oldest)", "pass"), "Node"),
    "a queue with no limit": ("jobs = queue.Queue()\ndef step(): jobs.put(item())", "jobs"),
    "growth inside an entry": (
        """
        sessions, user = {}, object()
        def step():
            if len(sessions) > 5000: sessions.clear()
            sessions.setdefault(user, []).append(item())
        """,
        "sessions",
    ),
    "ever more bounded entries": (
        "kept = {}\ndef step(): kept[next(calls)] = collections.deque([item()], maxlen=5000)",
        "kept",
    ),
    "a growing list with gaps": ("kept = []\ndef step(): kept.extend([item(), None, None])", "kept"),
}


def check(run, source, **options):
    return run.function(PRELUDE + textwrap.dedent(source), "--steps", 200, **options)


@pytest.mark.parametrize("kind", OWNERS)
def test_a_limit_is_read_wherever_it_is_kept(run, python, kind):
    assert "at most 5,000" in check(run, OWNERS[kind], python=python).assert_clean()


ENDS_A_COPY_ON_ANY_AUDIT = """
import os, sys
def audit(event, arguments, own=os.getpid()):
    if os.getpid() != own: os._exit(1)
sys.addaudithook(audit)
"""


def test_reading_a_limit_runs_no_audit_hook_in_the_copy(run, python):
    source = ENDS_A_COPY_ON_ANY_AUDIT + textwrap.dedent(OWNERS["defaults"])
    assert "at most 5,000" in check(run, source, python=python).assert_clean()


@pytest.mark.parametrize("kind", BOUNDED)
def test_a_holder_with_a_bound_is_clean(run, kind):
    assert "at most" in check(run, BOUNDED[kind]).assert_clean()


@pytest.mark.parametrize("kind", LEAKS)
def test_what_only_looks_bounded_leaks(run, kind):
    source, holder = LEAKS[kind]
    assert holder in check(run, source).leak()["cause"]


def test_kept_file_mappings_count_by_their_resident_pages(run, python):
    source = """
        import mmap, tempfile
        kept = []
        def step():
            with tempfile.TemporaryFile(dir=".") as file:
                file.truncate(1 << 24)
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            mapping.write(data := bytearray(1 << 18))
            kept.append((mapping, data))
        """
    finding = run.function(source, "--steps", 200, python=python).leak()
    assert "kept" in finding["cause"]
    assert finding["bytes"] == pytest.approx(2 << 18, rel=0.2)


def test_the_table_of_interned_strings_is_named(run, python):
    if version(python) != "3.12":
        pytest.skip("only 3.12 keeps interned strings for ever")
    finding = check(run, "import sys\ndef step(): sys.intern(str(next(calls)) * 1000)", python=python).leak()
    assert "interned strings" in route(finding["paths"][0])
