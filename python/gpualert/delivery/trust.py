"""Which certificate authorities are trusted."""

import contextlib
import os
import ssl
from collections.abc import Iterator

# The static binary's OpenSSL was built for another system's paths.
_HOST_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def find_bundles() -> Iterator[str]:
    """`SSL_CERT_FILE`, `SSL_CERT_DIR`, the host's bundle and certifi's.

    Try one after the other: the first nearly always does, and each takes tens of
    milliseconds to load.
    """
    named = (os.environ.get(name, "") for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    yield from filter(os.path.exists, named)
    yield from [path for path in _HOST_BUNDLES if os.path.isfile(path)][:1]
    import certifi

    yield certifi.where()


def make_context(*bundles: str) -> ssl.SSLContext:
    """A context that verifies the certificate and host name, by these bundles or else by all."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for bundle in bundles or find_bundles():
        with contextlib.suppress(OSError):  # Another may do; if not, the handshake says so.
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
    return context
