"""The expander's TLS identity. The autoscaler will not call it in plaintext.

The autoscaler reads its trust root once, at start. So a self-made root is kept on disk for good, and signs a
fresh server certificate at each of our starts: neither a restart nor a new address breaks the trust.
"""

import ipaddress
import socket
import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from fleet.config.servers import Expander, Tls

_ROOT = x509.Name.from_rfc4514_string("CN=Spillway expander root")
_SERVER = x509.Name.from_rfc4514_string("CN=Spillway expander")
# An expiry would silently switch the expander off, since the autoscaler carries on without it.
_FROM, _UNTIL = datetime(2020, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


class Identity(NamedTuple):
    key: bytes
    chain: bytes


def identity(settings: Expander) -> Identity:
    """Raises OSError or ValueError, naming the file at fault."""
    if settings.tls:
        return _configured(settings.tls)
    path = settings.certificate_path
    root_key = _root_key(path.with_suffix(".key"))
    if not _certifies(path, root_key):
        root = _sign(_ROOT, root_key, root_key, x509.BasicConstraints(ca=True, path_length=0))
        _write(path, root, 0o644, replace=True)
    key = ec.generate_private_key(ec.SECP256R1())
    return Identity(_pem(key), _sign(_SERVER, key, root_key, _alternative_names(settings)))


def _configured(tls: Tls) -> Identity:
    found = Identity(tls.key.read_bytes(), tls.cert.read_bytes())
    try:
        # gRPC reports a bad pair only as a failure to bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError as error:
        raise ValueError(f"{tls.cert} and {tls.key} are not a PEM certificate and its plain key") from error
    return found


def _root_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        _write(path, _pem(ec.generate_private_key(ec.SECP256R1())), 0o600, replace=False)
    with suppress(ValueError, TypeError):
        key = load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise ValueError(f"{path} is not the key that Spillway made; delete it, then restart the autoscaler too")


def _certifies(path: Path, key: ec.EllipticCurvePrivateKey) -> bool:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes()).public_key() == key.public_key()
    except (FileNotFoundError, ValueError):
        return False


def _alternative_names(settings: Expander) -> x509.SubjectAlternativeName:
    hosts = ["localhost", "127.0.0.1", "::1", settings.address.local.host, *settings.names]
    if settings.address.everywhere:
        hosts.append(socket.gethostname())
    return x509.SubjectAlternativeName([_general_name(host) for host in dict.fromkeys(hosts)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _sign(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    root_key: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
) -> bytes:
    builder = x509.CertificateBuilder(
        _ROOT, subject, key.public_key(), x509.random_serial_number(), _FROM, _UNTIL
    ).add_extension(extension, critical=subject == _ROOT)
    return builder.sign(root_key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _write(path: Path, content: bytes, mode: int, replace: bool) -> None:
    """The file appears whole or not at all. Without `replace`, the first of two writers wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        draft = Path(private, path.name)
        draft.write_bytes(content)
        draft.chmod(mode)
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)
