"""Writes snapshots in the layout of `torch.cuda.memory._snapshot()`, with no GPU."""

import pickle

MIB = 1 << 20
NATIVE_FRAMES = [
    {"name": "torch::unwind::unwind()", "filename": "??", "line": 0},
    {"name": "c10::cuda::CUDACachingAllocator::malloc()", "filename": "??", "line": 0},
    {"name": "at::native::addmm()", "filename": "Blas.cpp", "line": 310},
]
LINEAR = {"name": "forward", "filename": "/venv/site-packages/torch/nn/linear.py", "line": 134}


def stack(line):
    return [*NATIVE_FRAMES, LINEAR, {"name": "step", "filename": "train.py", "line": line}]


def block(size, state="active_allocated", frames=()):
    return {"size": size, "requested_size": size, "state": state, "frames": list(frames)}


def segment(*blocks, **fields):
    size = sum(block["size"] for block in blocks)
    return {"device": 0, "total_size": size, "segment_pool_id": (0, 0), "blocks": list(blocks), **fields}


def dump(snapshot, path, protocol=4):
    path.write_bytes(pickle.dumps(snapshot, protocol))
    return path


class Allocator:
    """Reuses addresses, as the real one does."""

    def __init__(self):
        self.live, self.events, self.annotations = {}, [], []
        self.time = 1_776_479_641_000_000

    def allocate(self, size, line):
        address = next(address for address in range(1 << 46, 1 << 47, 1 << 32) if address not in self.live)
        self.live[address] = block(size, frames=stack(line))
        self._record("alloc", address)
        return address

    def free(self, address):
        self._record("free_requested", address)
        self._record("free_completed", address)
        del self.live[address]

    def annotate(self, name):
        for stage in ["START", "END"]:
            self.time += 10
            self.annotations.append({"stage": stage, "name": name, "device": 0, "time_us": self.time})

    def snapshot(self):
        return {
            "segments": [segment(block) for block in self.live.values()],
            "device_traces": [self.events],
            "allocator_settings": {"max_split_size": -1, "garbage_collection_threshold": 0.0},
            "external_annotations": self.annotations,
        }

    def _record(self, action, address):
        self.time += 10
        size, frames = self.live[address]["size"], self.live[address]["frames"]
        event = {"action": action, "addr": address, "size": size, "time_us": self.time, "frames": frames}
        self.events.append(event)


def training(steps, leak=0, late_cache=0, mark="Optimizer.step#AdamW.step"):
    """Weights at line 1, optimizer state at 2, activations at 3, the loss at 4 and a leak at 5."""
    allocator, loss = Allocator(), None
    allocator.allocate(64 * MIB, line=1)
    for step in range(steps):
        activations = [allocator.allocate(8 * MIB, line=3) for _ in range(3)]
        previous, loss = loss, allocator.allocate(512, line=4)
        for address in filter(None, [previous, *activations]):
            allocator.free(address)
        if leak:
            allocator.allocate(leak, line=5)
        if step == 0:
            allocator.allocate(128 * MIB, line=2)
        if late_cache and step == steps - 2:
            allocator.allocate(late_cache, line=6)
        if mark:
            allocator.annotate(mark.format(step=step))
    return allocator.snapshot()
