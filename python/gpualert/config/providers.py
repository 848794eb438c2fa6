"""The mail providers that `config --init` knows."""

from typing import NamedTuple


class Provider(NamedTuple):
    server: str
    port: int
    domains: tuple[str, ...]
    password_hint: str


_APP_PASSWORD = "It takes an app password, made in the account's security settings."
_CODE = "Turn SMTP on in the mailbox's settings, and use the authorisation code that it gives."

PROVIDERS = {
    "gmail": Provider(
        "smtp.gmail.com",
        587,
        ("gmail.com", "googlemail.com"),
        "It takes an app password: https://myaccount.google.com/apppasswords",
    ),
    "microsoft365": Provider(
        "smtp.office365.com",
        587,
        (),
        "Your administrator must allow SMTP login by password; otherwise use a relay.",
    ),
    "fastmail": Provider("smtp.fastmail.com", 465, ("fastmail.com", "fastmail.fm"), _APP_PASSWORD),
    "icloud": Provider("smtp.mail.me.com", 587, ("icloud.com", "me.com", "mac.com"), _APP_PASSWORD),
    "yahoo": Provider("smtp.mail.yahoo.com", 465, ("yahoo.com", "ymail.com"), _APP_PASSWORD),
    "zoho": Provider("smtp.zoho.com", 587, ("zoho.com", "zohomail.com"), _APP_PASSWORD),
    "qq": Provider("smtp.qq.com", 587, ("qq.com", "foxmail.com"), _CODE),
    "163": Provider("smtp.163.com", 465, ("163.com",), _CODE),
}


def guess_provider(address: str) -> str | None:
    domain = address.rpartition("@")[2].lower()
    return next((name for name, known in PROVIDERS.items() if domain in known.domains), None)
