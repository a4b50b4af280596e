"""The federation's certificate authority, the coordinator's TLS certificate, and the sites' keys."""

import base64
import hashlib
import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedgeom.utils.errors import InputError
from fedgeom.utils.files import write_bytes

_CURVE = ec.SECP384R1()
_AUTHORITY_DAYS, _SERVER_DAYS = 3650, 397
_PEM = serialization.Encoding.PEM


def new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Make a P-384 key, save it in a file that only its owner can read, and return it."""
    key = ec.generate_private_key(_CURVE)
    write_bytes(
        path, key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()), secret=True
    )
    return key


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Return the key that `new_key` saved. Any other content raises an `InputError`."""
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != _CURVE.name:
        raise InputError(f"{path} is damaged, or is not a key that fedgeom made. Restore it, or name another file.")
    return key


def public_text(key: ec.EllipticCurvePrivateKey) -> str:
    """Return the key's public half as base64 text, which is how requests to join and the roster hold it."""
    point = key.public_key().public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint)
    return base64.b64encode(point).decode()


def public_pem(text: str) -> bytes:
    """Return a `public_text` in the PEM form that Flower takes. Raise `ValueError` if the text is not a key."""
    return _public_key(text).public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def sign(key: ec.EllipticCurvePrivateKey, statement: bytes) -> str:
    """Return an ECDSA signature of the statement, as base64 text."""
    return base64.b64encode(key.sign(statement, ec.ECDSA(hashes.SHA384()))).decode()


def is_signed(public: str, signature: str, statement: bytes) -> bool:
    """Return whether `sign` made this signature of the statement with the key whose `public_text` is given."""
    try:
        _public_key(public).verify(base64.b64decode(signature), statement, ec.ECDSA(hashes.SHA384()))
    except (InvalidSignature, ValueError):
        return False
    return True


def fingerprint(text: str) -> str:
    """Return 96 bits of the SHA-256 of a key or certificate, which is short enough to read out on the telephone."""
    digits = hashlib.sha256("".join(text.split()).encode()).hexdigest()[:24]
    return "-".join(digits[start : start + 4] for start in range(0, len(digits), 4))


def expiry(certificate: bytes) -> datetime:
    """Return when a PEM certificate expires. Raise `ValueError` if it is not a certificate."""
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc


def make_authority(certificate: Path, key_file: Path) -> None:
    """Write a new key and its self-signed certificate, which sites will trust to sign the coordinator's."""
    key, name = new_key(key_file), _name("fedgeom federation")
    uses = dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment", "key_agreement"), False)
    usage = x509.KeyUsage(True, **uses, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False)
    builder = _builder(name, key, name, _AUTHORITY_DAYS).add_extension(x509.BasicConstraints(True, 0), critical=True)
    write_bytes(certificate, builder.add_extension(usage, critical=True).sign(key, hashes.SHA384()).public_bytes(_PEM))


def make_server(certificate: Path, key_file: Path, host: str, authority: Path, authority_key: Path) -> None:
    """Write a new TLS key and certificate for `host` and for loopback, where nginx reaches the SuperLink."""
    signer, issuer = read_key(authority_key), x509.load_pem_x509_certificate(authority.read_bytes())
    if signer.public_key() != issuer.public_key():
        raise InputError(f"{authority} does not go with its key. Restore both, or run `fedgeom coordinator renew`.")
    names = x509.SubjectAlternativeName([*map(_general_name, dict.fromkeys([host, "localhost", "127.0.0.1"]))])
    builder = _builder(_name("fedgeom coordinator"), new_key(key_file), issuer.subject, _SERVER_DAYS)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    for extension in (names, signed_by, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])):
        builder = builder.add_extension(extension, critical=False)
    write_bytes(certificate, builder.sign(signer, hashes.SHA384()).public_bytes(_PEM))


def _public_key(text: str) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, base64.b64decode(text, validate=True))


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, days: int
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    span = now - timedelta(days=1), now + timedelta(days=days)
    builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), *span)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
