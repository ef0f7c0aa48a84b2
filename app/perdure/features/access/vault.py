"""Encrypting the secrets that tenants store."""

import base64
import hashlib
from functools import cached_property
from typing import TYPE_CHECKING

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


class Vault:
    """AES-SIV, so a secret in the same context looks the same, and opens in no other."""

    def __init__(self, key: str | None) -> None:
        self._key = key

    @property
    def has_key(self) -> bool:
        return bool(self._key)

    def seal(self, secret: Json, *context: str) -> str:
        sealed = self._cipher.encrypt(codec.encode(secret), [codec.encode(context)])
        return base64.b64encode(sealed).decode()

    def open(self, sealed: str, *context: str) -> Json:
        from cryptography.exceptions import InvalidTag

        try:
            return codec.loads(
                self._cipher.decrypt(base64.b64decode(sealed), [codec.encode(context)])
            )
        except InvalidTag:
            message = "Its secrets were stored under another PERDURE_SECRET_KEY. Store it again."
            raise Invalid(message, code="wrong_secret_key") from None

    @cached_property
    def _cipher(self) -> "AESSIV":
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # 6 MB, which few need

        if not self._key:
            raise Invalid(
                "Secrets cannot be kept until PERDURE_SECRET_KEY is set.", code="no_secret_key"
            )
        return AESSIV(hashlib.sha512(self._key.encode()).digest())
