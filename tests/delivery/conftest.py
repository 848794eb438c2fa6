from email.message import EmailMessage

import pytest

from gpualert import config, delivery
from gpualert.notification import Notification


@pytest.fixture
def deliver():
    """Delivers a small notification in this process, by the config on disk."""

    def send(key="one", subject="FAILED train.py", text="It broke.", files=None, **options):
        mail = EmailMessage()
        mail.set_content(text)
        for name, content in (files or {}).items():
            mail.add_attachment(content, "application", "octet-stream", filename=name)
        notification = Notification(key, "run-1", "failure", subject, text, mail)
        return delivery.deliver(notification, config.load(), **options)

    return send
