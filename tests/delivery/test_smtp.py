import base64
import email.policy
import os

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from support.command import gpualert
from support.mail import OWNER, SENDER, write_config


@pytest.mark.parametrize("security", ["plain", "starttls", "tls"])
@pytest.mark.parametrize("login", [None, ("ada", "pässword 1")])
def test_mail_arrives(start_mail_server, deliver, security, login):
    server = start_mail_server(security=security, login=login)
    assert [result.describe() for result in deliver()] == [f"Mailed to {OWNER}."]
    assert server.only().subject == "[GPUAlert] FAILED train.py"
    assert (server.envelopes[0].mail_from, server.envelopes[0].rcpt_tos) == (SENDER, [OWNER])
    assert server.logins == ([login] if login else [])


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_the_command_sends_a_test_message(start_mail_server, security):
    server = start_mail_server(security=security, login=("ada", "secret"))
    done = gpualert("test-email", "-e", "bo@example.org")
    assert (done.returncode, done.stdout) == (0, "Mailed to bo@example.org.\n")
    assert "Test message" in server.only().subject


def test_a_failed_test_message_is_not_kept(mail_server, home):
    mail_server.stop()
    done = gpualert("config", "--test-email")
    assert done.returncode == 1
    assert "Connection refused" in done.stdout
    assert not (home / "outbox").exists()


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_certifi_is_trusted_when_the_other_bundles_fail(
    start_mail_server, deliver, monkeypatch, security
):
    server = start_mail_server(security=security)
    monkeypatch.setenv("SSL_CERT_FILE", __file__)
    monkeypatch.setattr("certifi.where", lambda: str(server.authority))
    assert deliver()[0].state == "sent"


def test_a_server_that_knows_only_auth_login(start_mail_server, deliver):
    server = start_mail_server(login=("ada", "secret"), auth_exclude_mechanism=["PLAIN"])
    assert deliver()[0].state == "sent"
    assert server.logins == [("ada", "secret")]


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize("fault", ["authority", "name"])
def test_a_wrong_certificate_gets_no_password(
    start_mail_server, deliver, monkeypatch, security, fault
):
    names = ["elsewhere.test"] if fault == "name" else None
    server = start_mail_server(security=security, login=("ada", "secret"), names=names)
    if fault == "authority":
        monkeypatch.delenv("SSL_CERT_FILE")
    [result] = deliver()
    assert (result.state, server.logins) == ("waiting", [])
    assert "SSL_CERT_FILE" in result.detail


@pytest.mark.parametrize(
    ("smtp", "advice"),
    [
        ({"use_tls": True}, "does not offer STARTTLS"),
        ({"use_ssl": True}, "use_ssl is for port 465"),
        ({"username": "ada", "password": "secret"}, "leave smtp.username empty"),
        ({"server": "nowhere.invalid"}, "no connection to nowhere.invalid"),
        ({"server": "a..b"}, "no connection to a..b"),
    ],
)
def test_settings_that_do_not_suit_the_server(mail_server, home, deliver, smtp, advice):
    write_config(home, smtp=smtp)
    [result] = deliver()
    assert (result.state, mail_server.envelopes) == ("waiting", [])
    assert advice in result.detail


def test_a_wrong_password_is_tried_once_however_much_waits(start_mail_server, home, deliver):
    server = start_mail_server(login=("ada", "right"))
    write_config(home, smtp={"password": "wrong"})
    deliver("one")
    [result] = deliver("two")
    assert "refused the login of ada (535" in result.detail
    assert len(server.logins) == 2
    write_config(home, smtp={"password": "right"})
    deliver("three")
    assert len(server.envelopes) == 3


def test_a_reply_cannot_leak_the_password_or_steer_the_terminal(start_mail_server, deliver):
    server = start_mail_server(login=("ada", "hunter22"))
    encoded = base64.b64encode(b"\0ada\0hunter22").decode()
    server.refuse("MAIL", f"550 \x1b[2Jhunter22 {encoded}")
    [result] = deliver()
    assert result.detail.endswith("(550 [2J*** ***)")


@pytest.mark.parametrize("stage", ["MAIL", "RCPT", "DATA"])
@pytest.mark.parametrize(
    ("reply", "state"), [("451 4.3.0 later", "waiting"), ("550 no", "refused")]
)
def test_only_a_temporary_refusal_is_retried(mail_server, deliver, stage, reply, state):
    mail_server.refuse(stage, reply, times=1)
    [result] = deliver("one")
    assert result.state == state
    assert reply in result.describe()
    deliver("two")
    assert len(mail_server.envelopes) == (2 if state == "waiting" else 1)


def test_each_recipient_gets_it_once(mail_server, deliver):
    mail_server.refuse("RCPT", "450 greylisted", 1, lambda address: address == "later@x.org")
    mail_server.refuse("RCPT", "552 5.5.3 too many", 1, lambda address: address == "many@x.org")
    mail_server.refuse("RCPT", "550 unknown", when=lambda address: address == "gone@x.org")
    results = deliver(recipients=["Ada <now@x.org>, later@x.org", "many@x.org gone@x.org; a(b"])
    assert {result.target: result.state for result in results} == {
        "now@x.org": "sent",
        "later@x.org": "waiting",
        "many@x.org": "waiting",
        "gone@x.org": "refused",
        "a(b": "refused",
    }
    deliver("two")
    recipients = [envelope.rcpt_tos for envelope in mail_server.envelopes]
    assert recipients == [["now@x.org"], [OWNER], ["later@x.org", "many@x.org"]]
    first, _, second = mail_server.messages
    assert first.message_id == second.message_id


@pytest.mark.parametrize("told_by", ["SIZE", "MAIL", "RCPT", "DATA"])
def test_a_mail_that_is_too_big_goes_without_its_largest_file(start_mail_server, deliver, told_by):
    server = start_mail_server(size=300_000 if told_by == "SIZE" else None)
    server.refuse(told_by, "552 5.3.4 Message size exceeds fixed limit", times=1)
    subject = "FAILED é =?utf-8?q?=0ABcc:_x?= " + "long " * 30 + "end"
    files = {"log.txt": b"the log", "big.npy": os.urandom(600_000)}
    [result] = deliver(subject=subject, files=files)
    assert (result.state, "smaller" in result.detail) == ("sent", True)
    mail = server.only()
    assert [each["filename"] for each in mail.attachments] == ["log.txt"]
    assert "big.npy" in mail.text_plain[0]
    headers = read_headers(server.envelopes[0])
    assert (headers["Subject"], headers["To"]) == (f"[GPUAlert] {subject}", OWNER)


def test_a_second_552_is_kept_as_refused(mail_server, deliver):
    mail_server.refuse("DATA", "552 5.2.2 over quota")
    assert deliver()[0].state == "refused"
    assert mail_server.connections == 2


def test_the_body_arrives_as_written(mail_server, deliver):
    text = ".\n..two dots\nFrom here\n.\nQUIT\ngrüße 損失\n"
    deliver(text=text)
    assert read_headers(mail_server.envelopes[0]).get_content().replace("\r", "") == text


HOSTILE = ["\r\nBcc: x@y.org", "\n\nbody", "=?utf-8?q?=0D=0ABcc:_x?=", "\u2028", "\x85", "\udcff"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(strategies.lists(strategies.sampled_from(HOSTILE) | strategies.text(max_size=200)))
def test_no_subject_adds_a_header(mail_server, deliver, pieces):
    [result] = deliver(os.urandom(4).hex(), subject="".join(pieces))
    assert result.state == "sent"
    headers = read_headers(mail_server.envelopes[-1])
    assert set(headers) == {
        *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"),
        *("MIME-Version", "Content-Type", "Content-Transfer-Encoding"),
    }
    assert headers["Subject"].isprintable()


def read_headers(envelope):
    return email.message_from_bytes(envelope.content, policy=email.policy.default)
