import os
import threading

import keyring.backend
import keyring.core
import pytest

from gpualert import config
from gpualert.config import password, writing
from support.command import gpualert
from support.mail import write_config


@pytest.fixture
def ring(monkeypatch):
    class Ring(keyring.backend.KeyringBackend):
        priority = 0

        def __init__(self):
            self.entries = {}

        def get_password(self, service, username):
            return self.entries.get((service, username))

        def set_password(self, service, username, secret):
            self.entries[service, username] = secret

        def delete_password(self, service, username):
            del self.entries[service, username]

    monkeypatch.setattr(keyring.core, "_keyring_backend", Ring())
    return keyring.get_keyring()


def find(home, **smtp):
    write_config(home, smtp={"username": "ada", **smtp})
    return password.find_password(config.load().smtp).value


def test_the_sources_and_their_order(home, ring, tmp_path, monkeypatch):
    ring.entries["gpualert", "ada"] = "as the original stores it"
    assert find(home, password_backend="keyring") == "as the original stores it"
    (tmp_path / "home/pw").write_bytes(b"\xef\xbb\xbf file \r\nnotes\r\n")
    assert find(home, password_file="~/pw") == " file "
    assert config.load().known_secrets() == [" file "]
    assert find(home, password_command="printf 'command\\nlogin: ada\\n'") == "command"
    assert find(home, password="setting") == "setting"
    monkeypatch.setenv("GPUALERT_EMAIL_PASSWORD", "variable")
    assert find(home) == "variable"


@pytest.mark.parametrize(
    ("smtp", "words"),
    [
        ({}, "no password for ada"),
        ({"password_backend": "env"}, "GPUALERT_EMAIL_PASSWORD is not set"),
        ({"password_file": "absent"}, "No such file"),
        ({"password_file": "."}, "Is a directory"),
        ({"password_file": "pipe"}, "is empty"),
        ({"password_command": "true"}, "printed no password"),
        ({"password_command": "echo hunter22; echo hunter22 >&2; exit 3"}, "exited with 3"),
        ({"password_command": "echo hunter22; sleep 600"}, "took more than"),
    ],
)
def test_a_source_that_fails_says_why(home, ring, monkeypatch, smtp, words):
    monkeypatch.setattr(password, "_COMMAND_SECONDS", 1)
    os.mkfifo("pipe")
    with pytest.raises(password.NoPassword, match=words) as caught:
        find(home, **smtp)
    assert "hunter22" not in str(caught.value)


def test_a_locked_keyring_is_given_up_on(home, ring, monkeypatch):
    unlocked = threading.Event()
    monkeypatch.setattr(password, "_KEYRING_SECONDS", 0.1)
    monkeypatch.setattr(ring, "get_password", lambda *entry: unlocked.wait())
    with pytest.raises(password.NoPassword, match="keyring did not answer"):
        find(home)
    unlocked.set()


def test_the_keyring_is_used_except_on_a_cluster(home, ring, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert writing.store_password("ada", "one") == {"smtp.password_backend": "keyring"}
    assert password.remove_from_keyring("ada")
    (tmp_path / "sbatch").touch(0o755)
    assert writing.store_password("ada", "two") == {
        "smtp.password_file": "~/.gpualert/smtp-password"
    }
    assert ring.entries == {}


def test_the_originals_encrypted_file_gets_a_clear_request(start_mail_server, home):
    server = start_mail_server(login=("ada", "hunter22"))
    write_config(home, smtp={"password": "", "password_backend": "file"})
    (home / "secret.enc").write_bytes(b"gAAAA")
    done = gpualert("test-email")
    assert done.returncode == 1
    assert "secret.enc cannot be read; enter it again with `gpualert config --init`" in done.stdout
    done = gpualert("config", "--init", "--password-stdin", "--test-email", input="hunter22\n")
    assert (done.returncode, len(server.envelopes)) == (0, 1)
