import os

import pytest
from bisect_kit import Bisector, Index, Repository, new_environment


@pytest.fixture(autouse=True)
def no_settings_from_the_machine(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("GIT_", "GITHUB_", "UV_", "PYTHONPATH")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def bisect(tmp_path):
    return Bisector(tmp_path, new_environment(tmp_path / "environment"))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index")
