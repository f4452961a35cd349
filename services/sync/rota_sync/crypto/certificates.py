"""The fleet's certificate authority. Its key is derived on owner devices and never stored.

Keys are P-256 because gRPC's TLS rejects secp256k1 and Ed25519. The validity period is fixed and
wide, so clock skew cannot invalidate a certificate. Removal is checked against the fleet log.
"""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Present in every certificate, for dialing an address whose machine id is not yet known.
ANY_MACHINE_TLS_NAME = "machine.rota"

_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)
_AUTHORITY_NAME = "Rota fleet authority"


def format_tls_name(machine_id: str) -> str:
    return f"{machine_id}.rota"


def parse_machine_id(tls_name: str) -> str:
    return tls_name.removesuffix(".rota")


class CertificateAuthority:
    """Issues X.509 certificates with a P-256 key derived from `secret`."""

    def __init__(self, secret: bytes) -> None:
        self._private_key = _derive_private_key(secret)

    def create_root_certificate(self) -> bytes:
        """Return the self-signed root certificate in DER encoding."""
        builder = _create_certificate_builder(_AUTHORITY_NAME, self._private_key.public_key())
        return self._sign_certificate(
            builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        )

    def issue_certificate(self, machine_id: str, secret: bytes) -> bytes:
        """Return a DER certificate for `machine_id` and the key derived from `secret`."""
        dns_names = [x509.DNSName(format_tls_name(machine_id)), x509.DNSName(ANY_MACHINE_TLS_NAME)]
        key_usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return self._sign_certificate(
            _create_certificate_builder(
                format_tls_name(machine_id), _derive_private_key(secret).public_key()
            )
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(dns_names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(key_usages), critical=False)
        )

    def _sign_certificate(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._private_key, hashes.SHA256()).public_bytes(
            serialization.Encoding.DER
        )


def derive_private_key_pem(secret: bytes) -> bytes:
    return _derive_private_key(secret).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _derive_private_key(secret: bytes) -> ec.EllipticCurvePrivateKey:
    curve = ec.SECP256R1()
    return ec.derive_private_key(int.from_bytes(secret) % (curve.group_order - 1) + 1, curve)


def _create_certificate_builder(
    subject: str, public_key: ec.EllipticCurvePublicKey
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY_NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=public_key,
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=_VALID_UNTIL,
    )
