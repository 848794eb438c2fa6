"""What the host knows about a failure."""

import os
from pathlib import Path

import pytest

from support.command import gpualert, records, wait_until
from support.jobs import needs_linux, needs_root, python

LIMIT = 96 << 20


@pytest.fixture
def cgroup():
    """A function that moves the caller into a memory cgroup with a limit."""
    v1, v2 = Path("/sys/fs/cgroup/memory"), Path("/sys/fs/cgroup")
    group = (v1 if v1.is_dir() else v2) / f"gpualert-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        limit = group / ("memory.limit_in_bytes" if v1.is_dir() else "memory.max")
        if not limit.exists():
            pytest.skip("no memory controller")
        limit.write_text(str(LIMIT))
        for name, value in {"memory.swappiness": "0", "memory.swap.max": "0"}.items():
            if (group / name).exists():
                (group / name).write_text(value)
        yield lambda: (group / "cgroup.procs").write_text("0")
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@needs_linux
@pytest.mark.parametrize(
    ("job", "cause", "kills"),
    [("b'x' * (1 << 30)", "oom_killer", 1), ("os.kill(os.getpid(), 9)", "cancelled", 0)],
)
def test_the_oom_killer_is_told_from_kill_9(home, cgroup, job, cause, kills):
    assert gpualert("run", "--no-notify", "--", *python(job), preexec_fn=cgroup).returncode == 137
    [run] = records(home)
    assert run["verdict"]["cause"] == cause
    assert run["host_evidence"] == {"oom_kills": kills, "memory_limit": LIMIT, "space": []}


@needs_root
def test_a_full_output_folder_is_measured(home, mount, mail_server):
    small = mount("output", "size=64k")
    gpualert("run", "--", *python("open('model.pt', 'wb').write(bytes(1 << 20))"), cwd=small)
    [run] = records(home)
    assert run["verdict"]["cause"] == "disk_full"
    assert run["host_evidence"]["space"][0] == {"path": str(small), "free": 0, "total": 64 << 10}
    assert "64 KiB" in mail_server.only().text_plain[0] or "66 kB" in mail_server.only().text_plain[0]


@needs_linux
def test_shared_memory_is_measured(home):
    error = "unable to write to file </torch_18_1234>: No space left on device (28)"
    gpualert("run", "--no-notify", "--", *python(f"raise RuntimeError({error!r})"))
    [space] = records(home)[0]["host_evidence"]["space"]
    shm = os.statvfs("/dev/shm")
    assert (space["path"], space["total"]) == ("/dev/shm", shm.f_blocks * shm.f_frsize)
