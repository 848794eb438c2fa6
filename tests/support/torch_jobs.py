"""Real PyTorch programs that fail on a GPU. `TEST_TORCH_PYTHON` names a Python that has torch."""

import functools
import os
import subprocess
import sys

TORCH_PYTHON = os.environ.get("TEST_TORCH_PYTHON", sys.executable)

GPU_FAULTS = {
    "out of memory": (
        "cuda_oom",
        """
        import torch
        batches = []
        while True:
            batches.append(torch.ones(1 << 30, device="cuda"))
        """,
    ),
    "illegal access": (
        "cuda_runtime",
        """
        import torch, types
        batch = torch.ones(1 << 24, device="cuda")
        # A real address, and a length far past the allocation.
        layout = {**batch.__cuda_array_interface__, "shape": (1 << 36,)}
        view = types.SimpleNamespace(__cuda_array_interface__=layout)
        torch.as_tensor(view, device="cuda").fill_(2)
        torch.cuda.synchronize()
        """,
    ),
    "device-side assert": (
        "cuda_runtime",
        """
        import torch
        embedding = torch.nn.Embedding(100, 8).cuda()
        print(embedding(torch.tensor([3, 100], device="cuda")).sum().item())
        """,
    ),
    "device mismatch": (
        "device_mismatch",
        """
        import torch
        torch.nn.Linear(8, 8).cuda()(torch.ones(4, 8))
        """,
    ),
}


@functools.cache
def torch_can(expression):
    check = f"import torch; assert {expression}"
    return subprocess.run([TORCH_PYTHON, "-c", check], capture_output=True).returncode == 0


def has_torch():
    return torch_can("True")


def has_gpu():
    return torch_can("torch.cuda.is_available()")
