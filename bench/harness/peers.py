"""The programs that are compared."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIP = Path(sysconfig.get_path("scripts"), "gpualert")
BINARY = ROOT / "dist" / "gpualert"
ORIGINAL_VERSION = "0.1.6"


def install_original():
    """GPUAlert from PyPI, in a venv of its own: its command and module have our name.

    Its default mail server is a public one. Run it only under a scratch HOME, and with
    `--no-notify` or a config that names a loopback server.
    """
    venv = ROOT / "build" / "original"
    command = venv / "bin" / "gpualert"
    if not command.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        wanted = f"gpualert=={ORIGINAL_VERSION}"
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", wanted], check=True)
    return command


def without_mail(command, *job):
    return [command, "run", "--no-notify", "--", *job]
