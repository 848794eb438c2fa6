"""Installing as users do, and running the README's example outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from support.command import ROOT

# `make test-install` sets it. Installing needs a package index, and from git a Rust build.
pytestmark = [
    pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="see `make test-install`"),
    pytest.mark.timeout(900),
]
REAL_USER = dict(os.environ)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_example(tmp_path, mail_server, source):
    wanted = f"git+{ROOT.as_uri()}" if source == "git" else next(ROOT.glob("build/wheel/*.whl"))
    subprocess.run([sys.executable, "-m", "venv", venv := tmp_path / "venv"], check=True)
    install = [venv / "bin/pip", "install", "--quiet", "--no-compile", wanted]
    subprocess.run(install, env=REAL_USER, check=True)
    shutil.copy(ROOT / "examples/train.py", ".")

    command = [venv / "bin/gpualert", "run", "--", venv / "bin/python", "train.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "epoch 3 step 60" in done.stdout
    mail = mail_server.only()
    assert "FAILED train.py" in mail.subject and "no-such-volume" in mail.text_plain[0]
    names = {file["filename"] for file in mail.attachments}
    assert names == {"combined.log.txt", "metrics.csv", "loss-curve.png"}
