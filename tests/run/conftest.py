import subprocess
from pathlib import Path

import pytest
from run_kit import PYTHONS, Runner, has, label


def pytest_generate_tests(metafunc):
    if "python" in metafunc.fixturenames:
        versions = {label(python).split("-")[0]: python for python in reversed(PYTHONS)}
        metafunc.parametrize("python", list(versions.values()), ids=list(versions))
    if "torch_python" in metafunc.fixturenames:
        metafunc.parametrize("torch_python", [each for each in PYTHONS if has(each, "torch")], ids=label)


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


@pytest.fixture(scope="session")
def holders(tmp_path_factory):
    """The environment in which a workload finds holders.cpp, built."""
    library = tmp_path_factory.mktemp("holders") / "libholders.so"
    source = Path(__file__).with_name("holders.cpp")
    subprocess.run(["c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"HOLDERS": str(library)}
