"""The secrets in a lab's home folder, made at its first start."""

import contextlib
import datetime
import hashlib
import ipaddress
import secrets
import socket
from dataclasses import dataclass, field

from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import write_whole
from labtide_campaign.home import Home
from labtide_protos.transport import SERVER_NAME


@dataclass(frozen=True)
class Keys:
    token: str = field(repr=False)
    key: bytes = field(repr=False)
    certificate: bytes

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.certificate).hexdigest()


def new_token() -> str:
    return f"labtide_{secrets.token_urlsafe(32)}"


def keys_of(home: Home) -> Keys:
    from filelock import FileLock

    try:
        with FileLock(home.folder("access") / ".lock", mode=0o600):  # a leader and its standby may start together
            if not home.token_file.exists():
                write_whole(home.token_file, new_token().encode())
            if not home.certificate_file.exists():
                key, certificate = _self_signed()
                write_whole(home.key_file, key)
                write_whole(home.certificate_file, certificate)
            for secret in (home.token_file, home.key_file):
                with contextlib.suppress(OSError):  # it may be mounted read-only
                    secret.chmod(0o600)
        return Keys(home.token_file.read_text().strip(), home.key_file.read_bytes(), home.certificate_file.read_bytes())
    except OSError as error:
        raise InvalidInput(f"{error.filename}: {error.strerror}") from None


def _self_signed() -> tuple[bytes, bytes]:
    """Callers pin it, so it is valid for as long as a lab may last, and whatever a controller's clock says."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Labtide {secrets.token_hex(4)}")])
    hosts = {SERVER_NAME, "localhost", *filter(str.isascii, [socket.gethostname()])}
    names = [*map(x509.DNSName, sorted(hosts)), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.datetime(2000, 1, 1))
        .not_valid_after(datetime.datetime(2100, 1, 1))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.public_bytes(pem)
