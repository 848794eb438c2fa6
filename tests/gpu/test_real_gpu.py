"""Real faults and telemetry on a real NVIDIA GPU. They skip without one."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from support.command import gpualert, records
from support.torch_jobs import GPU_FAULTS, TORCH_PYTHON, has_gpu

pytestmark = pytest.mark.xdist_group("gpu")


@pytest.fixture
def train(home):
    if not has_gpu():
        pytest.skip("needs a GPU, and PyTorch in this Python or in TEST_TORCH_PYTHON")

    def train(source):
        Path("train.py").write_text(textwrap.dedent(source))
        gpualert("run", "--", TORCH_PYTHON, "train.py")
        return records(home)[0]

    return train


@pytest.mark.parametrize("fault", GPU_FAULTS)
def test_a_real_fault_is_named(train, mail_server, fault):
    cause, source = GPU_FAULTS[fault]
    run = train(source)
    assert (run["exit_code"], run["verdict"]["cause"]) == (1, cause)
    assert run["verdict"]["frame"]["file"].endswith("train.py")
    assert run["gpu"]["devices"][0]["model"] in mail_server.only().text_plain[0]


def test_telemetry_follows_the_load(train):
    run = train("""
        import time, torch
        held = torch.ones(1 << 28, device="cuda")
        matrix, end = torch.randn(4096, 4096, device="cuda"), time.time() + 25
        while time.time() < end:
            (matrix @ matrix).sum().item()
    """)
    assert (run["status"], run["gpu"]["problem"]) == ("succeeded", None)
    device = max(run["gpu"]["devices"], key=lambda device: device["peak_memory_mib"])
    assert 1024 <= device["peak_memory_mib"] <= device["memory_total_mib"]
    assert device["mean_utilization"] > 20 and device["energy_wh"] > 0
    assert run["gpu"]["driver"] in subprocess.check_output(["nvidia-smi"], text=True)
