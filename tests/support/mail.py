"""A real SMTP server on loopback.

def test_it(mail_server):              # plain, no login, and config.toml points at it
    gpualert("run", "--", "false")
    assert "FAILED" in mail_server.only().subject

def test_more(start_mail_server):
    server = start_mail_server(security="starttls", login=("ada", "pw"))
    server.refuse("DATA", "451 4.3.0 later", times=1)

Outside pytest: `with MailServer(folder) as server: server.configure(home)`.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
import warnings
from pathlib import Path

import mailparser
import pytest
import tomlkit
from aiosmtpd.smtp import SMTP, AuthResult

from support.command import wait_until

OWNER = "owner@example.org"
SENDER = "gpualert@example.org"

logging.getLogger("mail.log").setLevel(logging.CRITICAL)


def write_config(home, **settings):
    """Merge settings into `config.toml`: `write_config(home, email={...}, verbose=True)`."""
    path = Path(home) / "config.toml"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    document = tomlkit.parse(path.read_text()).unwrap() if path.exists() else {}
    for key, value in settings.items():
        document[key] = {**document.get(key, {}), **value} if isinstance(value, dict) else value
    path.write_text(tomlkit.dumps(document))
    path.chmod(0o600)
    return path


def make_certificate(folder, names=("127.0.0.1", "localhost")):
    """A server's TLS context, and the file that a client must trust."""
    import trustme

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*names).configure_cert(context)
    path = Path(folder) / f"authority-{id(context)}.pem"
    authority.cert_pem.write_to_path(path)
    return context, path


class MailServer:
    """`security` is "plain", "starttls" or "tls"; `size` is the SIZE that it advertises.

    `envelopes` holds what it accepted (`.mail_from`, `.rcpt_tos`, `.content`), and `messages`
    the same as read by mailparser. A client needs `environment` to trust its certificate.
    Its port stays reserved while it is stopped, and refuses connections.
    """

    def __init__(self, folder, security="plain", login=None, size=None, names=None, **options):
        self.security, self.login = security, login
        self.envelopes, self.logins, self.connections = [], [], 0
        self.before_reply = lambda stage: None
        """Called at "MAIL", "RCPT", "DATA" and, once a message is stored, "STORED"."""
        self._refusals = []
        self._options = {"data_size_limit": size, **options}
        self._context, self.environment = None, {}
        if security != "plain":
            self._context, self.authority = make_certificate(folder, *filter(None, [names]))
            self.environment = {"SSL_CERT_FILE": str(self.authority)}
        self._reservation = self._bind(0)
        self.port = self._reservation.getsockname()[1]
        self._loop = None

    def configure(self, home, **settings):
        """Write a config that mails OWNER through this server, plus `settings`."""
        smtp = {"server": "127.0.0.1", "port": self.port}
        smtp |= {"use_tls": self.security == "starttls", "use_ssl": self.security == "tls"}
        if self.login:
            smtp |= {"username": self.login[0], "password": self.login[1]}
        write_config(home, smtp=smtp, email={"from_address": SENDER, "to_addresses": [OWNER]})
        return write_config(home, **settings)

    def refuse(self, stage, reply, times=None, when=lambda subject: True):
        """Answer `reply` at "MAIL", "RCPT" or "DATA" if `when(address or content)`."""
        self._refusals.append({"stage": stage, "reply": reply, "times": times, "when": when})

    def accept_all(self):
        self._refusals.clear()

    @property
    def messages(self):
        return [mailparser.parse_from_bytes(envelope.content) for envelope in self.envelopes]

    def wait_for(self, count=1, seconds=30):
        wait_until(lambda: len(self.envelopes) >= count, seconds)
        return self.messages

    def only(self):
        """The one message that has arrived."""
        messages = self.messages
        assert len(messages) == 1, [message.subject for message in messages]
        return messages[0]

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)
        self._server = self._loop.run_until_complete(
            self._loop.create_server(
                self._make_session,
                sock=self._bind(self.port),
                ssl=self._context if self.security == "tls" else None,
                backlog=1024,
            )
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if self._loop:
            asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result(30)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._loop = None

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
        self._reservation.close()

    async def _hang_up(self):
        self._server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    @staticmethod
    def _bind(port):
        link = socket.socket()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        link.bind(("127.0.0.1", port))
        return link

    def _make_session(self):
        self.connections += 1
        starttls = self.security == "starttls"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It cannot see that implicit TLS is TLS.
            return SMTP(
                self,
                hostname="mail.test",
                loop=self._loop,
                tls_context=self._context if starttls else None,
                require_starttls=starttls,
                authenticator=self._authenticate,
                auth_required=bool(self.login),
                auth_require_tls=starttls or not self.login,
                **self._options,
            )

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == self.login, handled=False)

    def _scripted_reply(self, stage, subject):
        self.before_reply(stage)
        for refusal in self._refusals:
            if refusal["stage"] == stage and refusal["times"] != 0 and refusal["when"](subject):
                if refusal["times"]:
                    refusal["times"] -= 1
                return refusal["reply"]
        return None

    async def handle_MAIL(self, server, session, envelope, address, options):
        if not (reply := self._scripted_reply("MAIL", address)):
            envelope.mail_from = address
        return reply or "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not (reply := self._scripted_reply("RCPT", address)):
            envelope.rcpt_tos.append(address)
        return reply or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if not (reply := self._scripted_reply("DATA", envelope.content)):
            self.envelopes.append(envelope)
            self.before_reply("STORED")
        return reply or "250 OK"


@pytest.fixture
def start_mail_server(home, tmp_path, monkeypatch):
    """Starts a `MailServer`, points the config at it and trusts its certificate."""
    with contextlib.ExitStack() as servers:

        def start(**options):
            server = servers.enter_context(MailServer(tmp_path, **options))
            server.configure(home)
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def mail_server(start_mail_server):
    return start_mail_server()
