"""Servers that get nowhere. These check that we give up, not how long it takes."""

import os
import socket
import threading
import time

import pytest

from gpualert import delivery
from support.command import gpualert
from support.mail import OWNER, write_config


def stay_silent(link):
    while link.recv(65536):
        pass


def dribble(link):
    while True:
        link.sendall(b"220-still thinking\r\n")
        time.sleep(0.05)


def talk_smtp(pause, answer=b"250 ok\r\n"):
    """Accepts anything, pausing after each 16 kB of a message."""

    def talk(link):
        link.sendall(b"220 hello\r\n")
        while (command := link.recv(1000)) and not command.startswith(b"DATA"):
            link.sendall(b"250 ok\r\n")
        link.sendall(b"354 go on\r\n")
        end = b""
        while not end.endswith(b"\r\n.\r\n") and (piece := link.recv(16384)):
            end = end[-5:] + piece
            time.sleep(pause)
        link.sendall(answer)
        stay_silent(link)  # Even after QUIT.

    return talk


def point_at(home, port, **smtp):
    smtp = {"server": "127.0.0.1", "port": port, "use_tls": False, **smtp}
    write_config(home, smtp=smtp, email={"to_addresses": [OWNER]})


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(delivery, "PATIENCE", 1.0)


@pytest.mark.parametrize(
    ("talk", "tls"),
    [(stay_silent, False), (stay_silent, True), (dribble, False), (talk_smtp(0, b""), False)],
)
def test_a_stuck_server_is_given_up_on(impatient, raw_server, home, deliver, talk, tls):
    point_at(home, raw_server(talk), use_ssl=tls)
    [result] = deliver()
    assert result.state == "waiting"
    assert "did not finish within 1 s" in result.detail


def test_a_stuck_look_up_is_given_up_on_for_good(impatient, mail_server, deliver, monkeypatch):
    resolve, released, stuck = socket.getaddrinfo, threading.Event(), []

    def hang(*arguments, **options):
        stuck.append(threading.current_thread())
        released.wait()
        return resolve(*arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    assert "did not finish" in deliver()[0].detail
    released.set()
    stuck[0].join()
    assert mail_server.connections == 0


def test_a_slow_upload_outlasts_the_patience(monkeypatch, raw_server, home, deliver):
    monkeypatch.setattr(delivery, "PATIENCE", 2.5)
    point_at(home, raw_server(talk_smtp(0.02)))
    assert deliver(files={"weights": os.urandom(2_000_000)})[0].state == "sent"


def test_even_a_slow_upload_has_a_ceiling(impatient, monkeypatch, raw_server, home, deliver):
    monkeypatch.setattr(delivery, "_CEILING", 1.5)
    point_at(home, raw_server(talk_smtp(0.02)))
    assert deliver(files={"weights": os.urandom(3_000_000)})[0].state == "waiting"


def test_the_command_ends_and_stuck_channels_do_not_starve_another(raw_server, web_server, home):
    def dribble_http(link):
        link.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while True:
            link.sendall(b".")
            time.sleep(0.2)

    point_at(home, raw_server(dribble))
    ports = raw_server(dribble_http), web_server.port
    write_config(home, chat={"urls": [f"json://127.0.0.1:{port}" for port in ports]})
    done = gpualert("test-email", timeout=50)
    assert done.returncode == 1
    assert done.stdout.count("did not finish within 13 s") == 2
    assert len(web_server.requests) == 1


def test_an_endless_reply_is_cut_off(raw_server, home, deliver):
    def flood(link):
        while True:
            link.sendall(b"220-and another thing\r\n" * 1000)

    point_at(home, raw_server(flood))
    assert "reply has no end" in deliver()[0].detail
