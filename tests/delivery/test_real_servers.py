"""The local sendmail, and a mail server that is not written in Python."""

import json
import shutil
import socket
import subprocess
import urllib.request

import mailparser
import pytest
import trustme

from gpualert import delivery
from support.command import gpualert, wait_until
from support.mail import OWNER, write_config


@pytest.fixture
def sendmail(tmp_path, home):
    """Installs a sendmail that records its arguments and input, then runs `ending`."""

    def install(ending=""):
        program = tmp_path / "my sendmail"
        program.write_text(f'#!/bin/sh\necho "$@" >arguments\ncat >input\n{ending}\n')
        program.chmod(0o755)
        write_config(home, smtp={"sendmail": f"'{program}'"}, email={"to_addresses": [OWNER]})
        return tmp_path / "work"

    return install


def test_sendmail_gets_the_message_and_only_real_addresses(sendmail):
    folder = sendmail()
    done = gpualert("test-email", "-e", "ada", "--email-to=-oQ/tmp")
    assert "Mailed to ada." in done.stdout
    assert "not a mail address" in done.stdout
    assert (folder / "arguments").read_text() == "-i -- ada\n"
    message = (folder / "input").read_bytes()
    assert "Test message" in mailparser.parse_from_bytes(message).subject
    assert b"\r" not in message


@pytest.mark.parametrize(
    ("ending", "state", "detail"),
    [
        ("echo queue full >&2; exit 75", "waiting", "queue full"),
        ("exit 67", "refused", "exited with 67"),
        ("sleep 600", "waiting", "did not finish"),
        ("sleep 5 &", "sent", ""),
    ],
)
def test_how_sendmail_ends(sendmail, deliver, monkeypatch, ending, state, detail):
    monkeypatch.setattr(delivery, "PATIENCE", 1.5)
    sendmail(ending)
    [result] = deliver()
    assert result.state == state
    assert detail in result.detail


def test_a_missing_sendmail_leaves_it_for_another_host(home, deliver):
    write_config(home, smtp={"sendmail": "/no/sendmail"}, email={"to_addresses": [OWNER]})
    [result] = deliver()
    assert (result.state, "not installed" in result.detail) == ("waiting", True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.skipif(not shutil.which("mailpit"), reason="mailpit (conda-forge) is not on PATH")
def test_mailpit_takes_a_real_jobs_report_over_starttls(tmp_path, home):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    keys = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(keys)
    (tmp_path / "users").write_text("ada:hunter22\n")
    smtp_port, web_port = free_port(), free_port()

    def fetch(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{web_port}/api/v1/{path}") as reply:
                return json.load(reply)
        except OSError:
            return None

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", smtp_port)) == 0

    server = subprocess.Popen(
        [
            *("mailpit", "--quiet", "--disable-version-check", "--smtp-disable-rdns"),
            *("--smtp", f"127.0.0.1:{smtp_port}", "--listen", f"127.0.0.1:{web_port}"),
            *("--smtp-tls-cert", keys, "--smtp-tls-key", keys, "--smtp-require-starttls"),
            *("--smtp-auth-file", tmp_path / "users", "--database", tmp_path / "mail.db"),
        ]
    )
    try:
        wait_until(lambda: fetch("messages") and listens())
        smtp = {"server": "127.0.0.1", "port": smtp_port, "username": "ada"}
        write_config(home, smtp=smtp, email={"to_addresses": [OWNER]})
        variables = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        variables["GPUALERT_EMAIL_PASSWORD"] = "hunter22"
        job = "echo loss,1 >result.csv; echo 'RuntimeError: CUDA out of memory'; exit 1"
        done = gpualert("run", "--name", "größe", "--", "sh", "-c", job, env=variables)
        assert f"Mailed to {OWNER}" in done.stderr
        message = fetch("message/latest")
    finally:
        server.terminate()
        server.wait()
    assert "FAILED größe: CUDA out of memory" in message["Subject"]
    assert "CUDA out of memory" in message["HTML"]
    assert "result.csv" in [each["FileName"] for each in message["Attachments"]]
