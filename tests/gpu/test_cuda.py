"""The three checks on a real GPU. Needs only the wheel, pytest and torch: `pytest tests/gpu`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

MIB = 1 << 20
STANCH = Path(sys.executable).with_name("stanch")
HEAD = """import torch
class Model: pass
model, kept = Model(), []
def batch(): return torch.ones(512, 512, device="cuda")
"""
TRAINING = """
torch.manual_seed(0)
layer = torch.nn.Linear(512, 512).cuda()
optimizer = torch.optim.SGD(layer.parameters(), 0.001)
for _ in range(200):
    optimizer.zero_grad()
    output = layer(batch())
    output.square().mean().backward()
    optimizer.step()
    kept.append(output.detach())
print(output.sum().item().hex())
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments):
        (tmp_path / "work.py").write_text(HEAD + source)
        command = [STANCH, "run", "--python", sys.executable, "--json", "report.json", *arguments]
        printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=300).stdout
        print(printed)
        return {**json.loads((tmp_path / "report.json").read_text()), "printed": printed}

    return run


@pytest.mark.parametrize(
    "check, body, cause",
    [
        ("growth", "kept.append(batch())", "work > kept"),
        ("release", "model.output = batch() @ batch()", "Model > output"),
        ("cycles", "one = Model(); one.me, one.output = one, batch()", "ring of Model.me"),
    ],
)
def test_a_leak_is_sized_and_explained(run, check, body, cause):
    finding = run(f"def step(): {body}", f"--check={check}", "--steps=128", "work.py:step")["findings"][0]
    assert (finding["cause"], finding["device"], finding["memory"]) == (cause, "cuda:0", "tensor")
    assert finding["bytes"] == pytest.approx(MIB, rel=0.01)


def test_set_up_and_workspaces_are_no_leak(run):
    example = Path(__file__).parents[2] / "examples/torchbench_memleak.py"
    assert run("", "--check=growth,release,cycles", "--steps=64", f"{example}:step")["verdict"] == "clean"


def test_a_training_script_keeps_its_results(run, tmp_path):
    report = run(TRAINING, "work.py")
    assert report["findings"][0]["cause"] == "work > kept"
    assert report["forecast"]["limit"] == "the memory of cuda:0"
    alone = subprocess.check_output([sys.executable, "work.py"], cwd=tmp_path, text=True)
    assert report["printed"].startswith(alone)


def test_a_cuda_graph_can_be_recorded_and_replayed(run):
    source = """
layer, given, graph = torch.nn.Linear(512, 512).cuda().requires_grad_(False), batch(), torch.cuda.CUDAGraph()
for _ in range(7):
    layer(given)
with torch.cuda.graph(graph):
    for _ in range(40):
        output = layer(given)
graph.replay()
print(torch.allclose(output, layer(given)))
"""
    assert run(source, "work.py")["printed"].startswith("True")
