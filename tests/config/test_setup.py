"""`config --init`, `--check` and `--reset`. Nothing here connects to a provider."""

import os
import pty
import subprocess
import termios

import pytest
import tomlkit

from support.command import GPUALERT, gpualert, wait_until
from support.mail import MailServer, write_config


def saved(home):
    return tomlkit.parse((home / "config.toml").read_text()).unwrap()


def test_the_interview_on_a_terminal_ends_in_a_mail_and_hides_the_password(tmp_path, home):
    with MailServer(tmp_path, "starttls", login=("ada@lab.test", "hunter22")) as server:
        script = [
            ("Your mail address", "not(one"),
            ("Your mail address", "ada@lab.test"),
            ("Which", "smtp"),
            ("Server", "ada@lab.test"),
            ("Server", "127.0.0.1"),
            ("Port", server.port),
            ("User name", ""),
            ("Password", "hunter22"),
            ("Chat URL", ""),
            ("test message", ""),
            ("Mailed to", ""),
        ]
        ours, theirs = pty.openpty()
        process = subprocess.Popen(
            [GPUALERT, "config", "--init"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env=os.environ | server.environment,
            start_new_session=True,
        )
        os.close(theirs)
        screen = ""
        for question, answer in script:
            seen = len(screen)
            while question not in screen[seen:]:
                screen += os.read(ours, 4096).decode()
            # The password prompt discards what was typed before it turned the echo off.
            hidden = question == "Password"
            wait_until(
                lambda hidden=hidden: hidden != bool(termios.tcgetattr(ours)[3] & termios.ECHO)
            )
            os.write(ours, f"{answer}\n".encode())
        assert process.wait() == 0
        os.close(ours)
        assert server.only().to == [("", "ada@lab.test")]
    assert "hunter22" not in screen + (home / "config.toml").read_text()
    assert {path.stat().st_mode & 0o077 for path in (home, *home.iterdir())} == {0}


def test_a_known_provider_needs_only_the_address_and_password(home):
    done = gpualert(
        "config", "--init", "--to", "ada@gmail.com", "--password-stdin", input="ab cd\n"
    )
    assert done.returncode == 0
    smtp = saved(home)["smtp"]
    assert (smtp["server"], smtp["port"], smtp["use_tls"]) == ("smtp.gmail.com", 587, True)
    assert (home / "smtp-password").read_text() == "abcd\n"
    assert gpualert("config", "--check").returncode == 0


def test_a_relay_replaces_a_login_and_keeps_the_rest_of_the_file(tmp_path, home):
    home.mkdir()
    (tmp_path / "dotfile").write_text(
        '# mine\n[SMTP]\nServer = "127.0.0.1"\nusername = "ada"\npassword = "old"\n'
        "[artifacts]\nscan_depth = 2  # deep enough\n"
    )
    (home / "config.toml").symlink_to(tmp_path / "dotfile")
    with MailServer(tmp_path) as server:
        flags = ["--server", "127.0.0.1", "--port", server.port, "--to", "ada@lab.test"]
        assert gpualert("config", "--init", *flags, "--test-email").returncode == 0
        assert (len(server.envelopes), server.logins) == (1, [])
    text = (tmp_path / "dotfile").read_text()
    assert ("# mine" in text, "# deep enough" in text, "old" in text) == (True, True, False)


def test_one_answer_changes_one_thing(home, start_mail_server, web_server):
    start_mail_server(login=("ada", "hunter22"))
    expected = saved(home)
    expected["email"]["to_addresses"] = ["bo@lab.test"]
    expected["chat"] = {"urls": [f"json://{web_server.address}"]}
    gpualert("config", "--init", "--to", "bo@lab.test")
    gpualert("config", "--init", "--chat", f"json://{web_server.address}")
    assert saved(home) == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--init"], "nothing was changed"),
        (["--init", "--yes"], "nothing to set up"),
        (["--init", "--to", "ada@lab.test"], "give --server HOST, or --provider"),
        (["--init", "--server", "127.0.0.1"], "--to ADDRESS"),
        (["--init", "--to", "a@b", "--server", "smtp://x"], "a host name alone"),
        (["--init", "--to", "a@b", "--server", "x", "--password-file", "f"], "add --username"),
        (["--init", "--chat", "nosuch://x"], "--chat"),
        (["--init", "--port", "0"], "--port"),
        (["--to", "a@b"], "go with --init"),
        (["--inti"], "--init"),
    ],
)
def test_a_wrong_request_gets_one_line_and_writes_nothing(home, flags, words):
    done = gpualert("config", *flags)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1
    assert words in done.stderr
    assert not home.exists()


def test_a_broken_file_is_replaced_only_on_request(home):
    home.mkdir()
    (home / "config.toml").write_text("\nverbose = maybe\n")
    flags = ["--init", "--provider", "sendmail", "--to", "ada"]
    assert "line 2" in gpualert("config", *flags).stderr
    assert gpualert("config", "--reset", input="n\n").returncode == 1
    assert "maybe" in (home / "config.toml").read_text()
    assert gpualert("config", "--reset", "-y", *flags).returncode == 0
    assert saved(home)["smtp"] == {"sendmail": "sendmail"}


def test_check_does_not_connect(mail_server, home):
    assert gpualert("config", "--check").returncode == 0
    write_config(home, email={"to_addresses": []})
    done = gpualert("config", "--check")
    assert (done.returncode, mail_server.connections) == (1, 0)
    assert "email.to_addresses is empty" in done.stdout
