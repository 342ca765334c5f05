"""A swarm's certificates: an authority, and one file for each member that holds all that the member needs."""

import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from birdsight.core import InputError
from birdsight.io import SIGNATURE, existing_file
from birdsight.settings import PathLike

AUTHORITY = "authority.key"
MEMBER_ENDING = ".pem"
MEMBER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
# Robots' clocks may say anything, so no date may refuse them. The second is RFC 5280's "no expiry".
VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
PEM = serialization.Encoding.PEM


@dataclass(frozen=True, repr=False)
class Member:
    key: bytes  # these three as PEM
    certificate: bytes
    authority: bytes
    common_name: str  # the same for all of a swarm's members


def make_keys(folder: PathLike, members: Sequence[str]) -> list[Path]:
    """Adds members to the swarm whose authority is in the folder, or to a new one. Returns their files."""
    folder = Path(folder).expanduser()
    names = [name.removesuffix(MEMBER_ENDING) for name in members]
    paths = [folder / f"{name}{MEMBER_ENDING}" for name in names]
    for name, path in zip(names, paths, strict=True):
        if not MEMBER_NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name a member. Use up to 63 letters, digits, dots, - and _.")
        if [other.lower() for other in names].count(name.lower()) > 1:
            raise InputError(f"{name} is named twice.")
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and keys are never replaced. Choose another name.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, where a folder is needed.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority_key, authority = _authority(folder)
    for name, path in zip(names, paths, strict=True):
        key = Ed25519PrivateKey.generate()
        purposes = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        subject = _named(f"member of {_common_name(authority)}", name)
        request = _request(subject, key, is_authority=False).add_extension(purposes, critical=False)
        _write(path, key, request.issuer_name(authority.subject).sign(authority_key, None), authority)
    return paths


def read_member(path: PathLike) -> Member:
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. --keys takes this member's own file in it, such as robot1.pem.")
    key, certificates = _read(path)
    if len(certificates) != 2:
        raise InputError(f"{path} is not a member's file. Give one of the .pem files that `birdsight keys` made.")
    own, authority = certificates
    try:
        own.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature) as error:
        raise InputError(f"{path} is damaged: its authority did not sign its certificate.") from error
    return Member(_key_text(key), own.public_bytes(PEM), authority.public_bytes(PEM), _common_name(own))


def _authority(folder: Path) -> tuple[Ed25519PrivateKey, x509.Certificate]:
    path = folder / AUTHORITY
    if not os.path.lexists(path):
        if earlier := sorted(folder.glob(f"*{MEMBER_ENDING}")):
            raise InputError(
                f"{folder} has {earlier[0].name} but no {AUTHORITY}, so new members would belong to another swarm.\n"
                f"Bring {AUTHORITY} back, or give an empty folder to start a new swarm."
            )
        key, name = Ed25519PrivateKey.generate(), _named(f"birdsight swarm {secrets.token_hex(8)}")
        _write(path, key, _request(name, key, is_authority=True).issuer_name(name).sign(key, None))
    key, certificates = _read(path)
    if len(certificates) != 1:
        raise InputError(f"{path} is a member's file, not a swarm's authority.")
    return key, certificates[0]


def _request(name: x509.Name, key: Ed25519PrivateKey, *, is_authority: bool) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID[0])
        .not_valid_after(VALID[1])
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
    )


def _named(common_name: str, *units: str) -> x509.Name:
    parts = [x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units]
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _common_name(certificate: x509.Certificate) -> str:
    return "".join(str(part.value) for part in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def _key_text(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _write(path: Path, key: Ed25519PrivateKey, *certificates: x509.Certificate) -> None:
    """It is private from its first byte, and replaces nothing."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"A private key, {SIGNATURE}\n".encode() + _key_text(key))
        file.writelines(certificate.public_bytes(PEM) for certificate in certificates)


def _read(path: Path) -> tuple[Ed25519PrivateKey, list[x509.Certificate]]:
    text = existing_file(path).read_bytes()
    try:
        key, certificates = serialization.load_pem_private_key(text, None), x509.load_pem_x509_certificates(text)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or `birdsight keys` did not make it.") from error
    if not isinstance(key, Ed25519PrivateKey) or certificates[0].public_key() != key.public_key():
        raise InputError(f"{path} is damaged, or `birdsight keys` did not make it.")
    return key, certificates
