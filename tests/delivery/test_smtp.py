import pytest
from support.mail import OWNER, SENDER


@pytest.mark.parametrize("security", ["plain", "starttls", "tls"])
@pytest.mark.parametrize("login", [None, ("ada", "pässword 1")])
def test_mail_arrives(start_mail_server, deliver, security, login):
    server = start_mail_server(security=security, login=login)
    assert [result.describe() for result in deliver()] == [f"Mailed to {OWNER}."]
    assert server.only().subject == "[GPUAlert] FAILED train.py"
    assert (server.envelopes[0].mail_from, server.envelopes[0].rcpt_tos) == (SENDER, [OWNER])
    assert server.logins == ([login] if login else [])
