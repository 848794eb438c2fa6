"""A pod as the kubelet sets it up: a termination log, variables, and nothing else."""

import os
import subprocess
from pathlib import Path

import pytest

from support.command import GPUALERT
from support.jobs import needs_linux, needs_root
from support.mail import MailServer
from support.runs import OOM_LINE

pytestmark = [needs_root, needs_linux]

# A /dev of its own, a passwd that does not know the user, and a home that cannot be written.
POD = """set -e
mount -t tmpfs tmpfs dev
for name in null zero urandom termination-log; do touch dev/$name; done
for name in null zero urandom; do mount --bind /dev/$name dev/$name; done
mount --bind message dev/termination-log
mount --rbind dev /dev
mount --bind passwd /etc/passwd
mount -t tmpfs -o ro tmpfs read-only
cd job; exec "$@"
"""


@pytest.fixture
def run_pod(tmp_path, shared_cache):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    for name in ("dev", "read-only", "job", "tmp"):
        Path(name).mkdir()
    for name in ("message", "passwd"):
        Path(name).touch()

    def run_pod(job, **variables):
        with MailServer(tmp_path) as server:
            environment = {
                "PATH": os.environ["PATH"],
                "TMPDIR": str(Path("tmp").absolute()),
                "XDG_CACHE_HOME": str(shared_cache),
                "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                "GPUALERT_SMTP_SERVER": "127.0.0.1",
                "GPUALERT_SMTP_PORT": str(server.port),
                "GPUALERT_SMTP_USE_TLS": "false",
                "GPUALERT_EMAIL_TO_ADDRESSES": "pod@example.org",
                "HOME": str(Path("read-only").absolute()),
                **variables,
            }
            wrapped = [GPUALERT, "run", "--", "sh", "-c", job]
            command = ["unshare", "--mount", "sh", "-c", POD, "pod", *wrapped]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            return done, server.only(), Path("message").read_text()

    return run_pod


def test_the_verdict_reaches_the_termination_log_and_the_mail(run_pod):
    done, mail, message = run_pod(f"echo '{OOM_LINE}'; exit 3")
    assert done.returncode == 3
    assert message.startswith("cause: cuda_oom\n") and OOM_LINE in message
    assert "CUDA out of memory" in mail.subject
    assert mail.to[0][1] == "pod@example.org"
    assert [file["filename"] for file in mail.attachments] == ["combined.log.txt"]
    assert not os.listdir("job")


def test_a_volume_keeps_the_logs_and_the_metrics(run_pod, tmp_path):
    volume = tmp_path / "volume"
    settings = {"GPUALERT_HOME": str(volume), "GPUALERT_MONITOR_PROMETHEUS_FILE": f"{volume}/m"}
    done, mail, message = run_pod("echo fine", **settings)
    assert (done.returncode, done.stderr) == (0, "gpualert: Mailed to pod@example.org.\n")
    assert "COMPLETED" in mail.subject
    assert message.startswith("cause: none\n")
    assert [log.read_text() for log in volume.glob("logs/*/stdout.log")] == ["fine\n"]
    assert 'gpualert_runs_total{outcome="succeeded",cause="none"} 1' in (volume / "m").read_text()
