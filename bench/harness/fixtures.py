"""Fixtures for the benchmarks that run the real command. A module imports those it uses."""

import os

import pytest

from harness import peers
from harness.measure import scratch_environment


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """`~/.gpualert` of a scratch user, who is in an empty working directory."""
    for name in [name for name in os.environ if name.startswith(("GPUALERT_", "SLURM_", "PYTHON"))]:
        monkeypatch.delenv(name)
    for name, value in scratch_environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home" / ".gpualert"


@pytest.fixture(scope="session")
def original():
    return peers.install_original()
