"""What the host knows about a failure."""

import os

import pytest

from support.cgroup import LIMIT
from support.command import gpualert, records
from support.jobs import needs_linux, needs_root, python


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
    assert "0 B of 65.5 kB" in mail_server.only().text_plain[0]


@needs_linux
def test_shared_memory_is_measured(home):
    error = "unable to write to file </torch_18_1234>: No space left on device (28)"
    gpualert("run", "--no-notify", "--", *python(f"raise RuntimeError({error!r})"))
    [space] = records(home)[0]["host_evidence"]["space"]
    shm = os.statvfs("/dev/shm")
    assert (space["path"], space["total"]) == ("/dev/shm", shm.f_blocks * shm.f_frsize)


@needs_linux
def test_a_killed_worker_gets_the_counters_word_too(cgroup, mail_server):
    job = "raise RuntimeError('DataLoader worker (pid 7) is killed by signal: Killed.')"
    gpualert("run", "--", *python(job), preexec_fn=cgroup)
    assert "did not act in the job's cgroup" in mail_server.only().text_plain[0]
