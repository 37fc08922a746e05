"""Each rule of advice, on the mistake that it is about."""

import pytest

TORCH = {
    "loss": (
        "weight = torch.ones(4096, requires_grad=True)\nlosses = []\n"
        "def step(): losses.append((torch.randn(4096) * weight).sum())",
        "loss.item()",
    ),
    "view": ("kept = []\ndef step(): kept.append(torch.randn(64, 256)[0])", ".clone()"),
    "hook": (
        "layer = torch.nn.Linear(2, 2)\n"
        "def step(): layer.register_forward_hook(lambda *_, kept=torch.ones(4096): None)",
        "handle.remove()",
    ),
    "ctx": (
        "class Double(torch.autograd.Function):\n"
        "    @staticmethod\n"
        "    def forward(ctx, value):\n"
        "        ctx.output = value * 2\n"
        "        return ctx.output\n"
        "def step(): Double.apply(torch.ones(4096, requires_grad=True))",
        "save_for_backward",
    ),
    "create_graph": (
        "def step(): torch.ones(4096, requires_grad=True).pow(3).sum().backward(create_graph=True)",
        "torch.autograd.grad",
    ),
    "pack hook": (
        "def step():\n"
        "    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):\n"
        "        torch.ones(4096, requires_grad=True).exp()",
        "pack hook",
    ),
}

PLAIN = {
    "lru_cache": (
        "import functools\nclass Model:\n    def __init__(self): self.data = bytes(9000)\n"
        "    @functools.lru_cache(None)\n    def size(self): return 1\ndef step(): Model().size()",
        "lru_cache on a method",
    ),
    "exception": (
        "errors = []\ndef fail(batch): raise ValueError\n"
        "def step():\n    try: fail(bytes(9000))\n    except ValueError as error: errors.append(error)",
        "stored exception",
    ),
    "weak dictionary": (
        "import weakref\nstates = weakref.WeakKeyDictionary()\nclass Key: pass\n"
        "def step(): key = Key(); states[key] = (key, bytes(9000))",
        "WeakKeyDictionary",
    ),
    "decref": (
        "import ctypes\ndef step(): ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(9000)))",
        "Py_DECREF",
    ),
    "free": ("import ctypes\nlibc = ctypes.CDLL(None)\ndef step(): libc.malloc(9000)", "does not free"),
}

CYCLES = {
    "bound method": (
        "class Model:\n    def run(self): pass\n"
        "def step(): model = Model(); model.call, model.data = model.run, bytearray(1 << 20)",
        "bound methods",
    ),
    "traceback": (
        "def step():\n    data = bytearray(1 << 20)\n    try: raise ValueError\n"
        "    except ValueError as error: kept = error",
        "`finally`",
    ),
}


@pytest.mark.parametrize("kind", TORCH)
def test_torch(run, torch_python, kind):
    source, advice = TORCH[kind]
    # Whether the collector can free a ring through autograd differs between releases.
    result = run.function(
        "import torch\n" + source, "--check=growth,cycles", "--steps=96", python=torch_python
    )
    finding = result.leaks()[0]
    assert finding["memory"] == "tensor" and advice in (finding["advice"] or ""), result


@pytest.mark.parametrize("kind", PLAIN)
def test_plain(run, python, kind):
    source, advice = PLAIN[kind]
    result = run.function(source, "--steps=200", python=python)
    assert advice in (result.leak()["advice"] or ""), result


@pytest.mark.parametrize("kind", CYCLES)
def test_cycles(run, python, kind):
    source, advice = CYCLES[kind]
    result = run.function(source, "--check=cycles", python=python)
    assert advice in (result.leak()["advice"] or ""), result


def test_without_a_rule_nothing_is_said(run):
    assert (
        run.function("kept = []\ndef step(): kept.append(bytes(9000))", "--steps=100").leak()["advice"]
        is None
    )
