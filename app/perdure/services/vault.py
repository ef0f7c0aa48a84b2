"""Encrypting the secrets that tenants store."""

import base64
import hashlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Invalid


class Vault:
    """AES-SIV, so the same secret in the same place looks the same, and opens nowhere else."""

    def __init__(self, key: str | None) -> None:
        self._cipher = AESSIV(hashlib.sha512(key.encode()).digest()) if key else None

    @property
    def has_key(self) -> bool:
        return self._cipher is not None

    def seal(self, secret: Json, *place: str) -> str:
        sealed = self._require_key().encrypt(codec.encode(secret), [codec.encode(place)])
        return base64.b64encode(sealed).decode()

    def open(self, sealed: str, *place: str) -> Json:
        try:
            return codec.loads(
                self._require_key().decrypt(base64.b64decode(sealed), [codec.encode(place)])
            )
        except InvalidTag:
            message = "Its secrets were stored under another PERDURE_SECRET_KEY. Store it again."
            raise Invalid(message, code="wrong_secret_key") from None

    def _require_key(self) -> AESSIV:
        if self._cipher is None:
            raise Invalid(
                "Secrets cannot be kept until PERDURE_SECRET_KEY is set.", code="no_secret_key"
            )
        return self._cipher
