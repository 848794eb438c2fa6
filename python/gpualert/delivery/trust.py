"""Which certificate authorities are trusted."""

import contextlib
import os
import ssl

# The static binary's OpenSSL was built for another system's paths.
_HOST_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def find_bundles() -> list[str]:
    """The files to trust: `SSL_CERT_FILE`, the host's bundle and certifi's."""
    import certifi

    host = next(filter(os.path.isfile, _HOST_BUNDLES), None)
    candidates = (os.environ.get("SSL_CERT_FILE"), host, certifi.where())
    return [path for path in candidates if path and os.path.isfile(path)]


def make_context() -> ssl.SSLContext:
    """A context that verifies the certificate and the host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for bundle in find_bundles():
        with contextlib.suppress(OSError):  # The others may do; if not, the handshake says so.
            context.load_verify_locations(bundle)
    if folder := os.environ.get("SSL_CERT_DIR"):
        context.load_verify_locations(capath=folder)
    return context
