"""Makes TLS certificates with the `openssl` program."""

import ssl
import subprocess
from pathlib import Path


def make_certificate(
    folder: Path, name: str, *options: Path | str, valid_for: str = "IP:127.0.0.1"
) -> tuple[Path, Path]:
    """Returns the files of a new certificate, whose common name is `name`, and of its key.

    `options` go to `openssl req`. The certificate is self-signed unless they have -CA, and the key
    has no passphrase unless they have -passout.
    """
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    words += ["-days", "1", "-subj", f"/CN={name}", "-addext", f"subjectAltName={valid_for}"]
    words += [] if "-passout" in options else ["-nodes"]
    subprocess.run(
        [*words, *options, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    return certificate, key


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
