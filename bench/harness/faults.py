"""The fault injector: small programs that really fail, each in one way that can be provoked.

Each is written out as `train.py`, so that no name gives its cause away.
"""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.torch_jobs import GPU_FAULTS, TORCH_PYTHON, has_gpu, has_torch

WARM_UP = """
import os, resource, signal, subprocess, sys, time
for step in range(1, 21):
    print(f"step {step} loss {2 / step:.4f}", flush=True)
"""


@dataclass
class Fault:
    cause: str
    source: str
    status: int = 1
    needs: str = ""
    """One of: torch, gpu, cgroup (which the caller provides)."""
    flags: tuple = ()
    launcher: tuple = ()

    def is_possible(self):
        return {"torch": has_torch, "gpu": has_gpu}.get(self.needs, lambda: True)()

    def write(self):
        """Write the program to the working directory, and return its command."""
        Path("train.py").write_text(WARM_UP + textwrap.dedent(self.source))
        python = TORCH_PYTHON if self.needs in ("torch", "gpu") else sys.executable
        return [python, *self.launcher, "train.py"]


TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
TORCHRUN += ("--nproc-per-node=2",)
GROUP = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
"""

FAULTS = {
    "healthy": Fault("none", "", 0),
    "a caught error": Fault(
        "none",
        """
        import traceback
        try:
            open("cache/index.json")
        except OSError:
            traceback.print_exc()
        for step in range(21, 60):
            print(f"step {step} loss {2 / step:.4f}", flush=True)
        """,
        0,
    ),
    "a huge allocation": Fault("ram_oom", "features = bytearray(1 << 50)"),
    "a full cgroup": Fault("oom_killer", "features = b'x' * (1 << 30)", 137, "cgroup"),
    "SIGKILL by hand": Fault("cancelled", "os.kill(os.getpid(), signal.SIGKILL)", 137),
    "SIGTERM": Fault("cancelled", "os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)", 143),
    "a null pointer": Fault("segfault", "import ctypes; ctypes.string_at(0)", 139),
    "a double free": Fault(
        "segfault",
        """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc(64))
        libc.free(block), libc.free(block)
        """,
        134,
    ),
    "a full device": Fault("disk_full", "open('/dev/full', 'wb', 0).write(b'weights')"),
    "leaked files": Fault(
        "resource_limit",
        """
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        shards = [open(os.devnull) for _ in range(100)]
        """,
    ),
    "a missing file": Fault("file_not_found", "open('data/train.csv')"),
    "a file that may not be run": Fault("permission", "subprocess.run(['./train.py'])"),
    "a missing package": Fault("missing_module", "import flash_attention_kernels"),
    "a missing library": Fault("missing_module", "import ctypes; ctypes.CDLL('libcudnn.so.99')"),
    "a cut checkpoint": Fault(
        "corrupt_file", "import pickle; pickle.loads(pickle.dumps(list(range(999)))[:500])"
    ),
    "a closed port": Fault(
        "network",
        """
        import socket, urllib.request
        (unused := socket.socket()).bind(("127.0.0.1", 0))
        urllib.request.urlopen(f"http://127.0.0.1:{unused.getsockname()[1]}/weights.bin")
        """,
    ),
    "a refused token": Fault(
        "auth",
        """
        import http.server, threading, urllib.request
        class Hub(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_error(401)
        server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/weights.bin")
        """,
    ),
    "a wrong flag": Fault(
        "bad_arguments", "import argparse; argparse.ArgumentParser().parse_args(['--lr=1'])", 2
    ),
    "an empty batch": Fault("div_zero", "batch = []; print(sum(batch) / len(batch))"),
    "a failed check": Fault("assertion", "assert step == 0, 'expected a fresh model'"),
    "a changed dict": Fault("runtime_error", "for name in (state := {1: 1}): state[name + 1] = 1"),
    "a wrong key": Fault("traceback", "config = {}; print(config['epochs'])"),
    "a learning rate of 1e30": Fault(
        "nan_loss",
        """
        weight = 1.0
        for step in range(21, 80):
            weight -= 1e30 * weight
            print(f"step {step} loss {weight * weight:.4g}", flush=True)
        """,
        0,
    ),
    "a deadlock": Fault(
        "stall",
        "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()",
        125,
        flags=("--stall=2s", "--stop-on=stall"),
    ),
    "an overrun": Fault("time_limit", "time.sleep(60)", 124, flags=("--timeout=2s",)),
    "layers that do not fit": Fault(
        "shape_mismatch", "import torch; torch.nn.Linear(8, 2)(torch.ones(4, 9))", needs="torch"
    ),
    "a tensor left on another device": Fault(
        "device_mismatch",
        "import torch; torch.ones(4) + torch.ones(4, device='meta')",
        needs="torch",
    ),
    "no visible GPU": Fault(
        "cuda_setup",
        "os.environ['CUDA_VISIBLE_DEVICES'] = ''; import torch; torch.ones(4).cuda()",
        needs="torch",
    ),
    "a data loader's worker fails": Fault(
        "file_not_found",
        """
        import torch
        loader = torch.utils.data.DataLoader(
            ["cat.jpg"], num_workers=1, collate_fn=lambda names: open(names[0]).read(),
            multiprocessing_context="fork",
        )
        next(iter(loader))
        """,
        needs="torch",
    ),
    "a port in use": Fault(
        "rendezvous",
        """
        import socket, torch.distributed as dist
        taken = socket.create_server(("127.0.0.1", 0))
        dist.TCPStore("127.0.0.1", taken.getsockname()[1], is_master=True)
        """,
        needs="torch",
    ),
    "a rank that never joins a collective": Fault(
        "nccl",
        GROUP + "time.sleep(90) if dist.get_rank() else dist.all_reduce(torch.ones(4))",
        needs="torch",
        launcher=TORCHRUN,
    ),
    "one rank's bug, and the others' echoes": Fault(
        "div_zero",
        GROUP + "dist.all_reduce(torch.tensor(1 / (1 - dist.get_rank())))",
        needs="torch",
        launcher=TORCHRUN,
    ),
    **{f"GPU: {name}": Fault(*fault, needs="gpu") for name, fault in GPU_FAULTS.items()},
}
