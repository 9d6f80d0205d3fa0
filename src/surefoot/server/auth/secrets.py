"""Encrypt projects' secrets with a key that is kept outside the ledger.

A decrypted secret leaves the server only in the order that starts an attempt, and in the orders
that look up or publish URLs with it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from surefoot.errors import BadInput
from surefoot.ledger.reader import LedgerReader
from surefoot.spec import url_access
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.storage.local.files import sync

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES, _NONCE_BYTES = 32, 12


def check_secrets_exist(ledger: LedgerReader, project: str, names: Iterable[str]) -> None:
    for name in names:
        if ledger.secrets.encrypted_value(project, name) is None:
            raise BadInput(
                f"project {project} has no secret {quoted(name)}. Next: surefoot secret set {name}"
            )


class Vault:
    """Encrypts and decrypts secrets with AES-GCM, using the key in one file."""

    def __init__(self, key_path: str) -> None:
        self._path = key_path
        self._cipher: AESGCM | None = None

    def encrypt(self, ledger: LedgerReader, project: str, name: str, value: bytes) -> bytes:
        if problem := self.problem(ledger):  # All the secrets of a ledger must use the same key.
            raise BadInput(problem)
        if not ledger.secrets.any() and not os.path.exists(self._path):
            self._make_key()
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._key().encrypt(nonce, value, _place(project, name))

    def decrypt(self, ledger: LedgerReader, project: str, name: str) -> bytes:
        if not (stored := ledger.secrets.encrypted_value(project, name)):
            raise BadInput(f"the secret {name} has been deleted.")
        return self.decrypt_value(project, name, stored)

    def decrypt_value(self, project: str, name: str, stored: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        nonce, sealed = stored[:_NONCE_BYTES], stored[_NONCE_BYTES:]
        try:
            return self._key().decrypt(nonce, sealed, _place(project, name))
        except (InvalidTag, ValueError):
            # Read the key file again next time, because someone may put the right key there.
            self._cipher = None
            raise BadInput(f"the key {self._path} cannot decrypt the ledger's secrets.") from None

    def url_keys(self, ledger: LedgerReader, project: str, names: Iterable[str]) -> dict[str, str]:
        """Decrypt those of the named secrets that a node may need to open a URL."""
        wanted = url_access.names_among(names)
        return {name: from_bytes(self.decrypt(ledger, project, name)) for name in wanted}

    def masked(self, ledger: LedgerReader, project: str, names: Iterable[str], text: str) -> str:
        for name in names:
            with suppress(BadInput):
                text = text.replace(from_bytes(self.decrypt(ledger, project, name)), "[secret]")
        return text

    def problem(self, ledger: LedgerReader) -> str | None:
        try:
            if row := ledger.secrets.any():
                self.decrypt(ledger, row.project, row.name)
        except BadInput as error:
            return (
                f"{error} Restore the correct key file, or delete all the secrets and set them "
                "again."
            )
        return None

    def _key(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if self._cipher is None:
            try:
                with open(self._path) as file:
                    self._cipher = AESGCM(bytes.fromhex(file.read(4 * _KEY_BYTES)))
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or "it is not 64 hexadecimal digits"
                raise BadInput(f"the key {self._path} cannot be read: {cause}.") from None
        return self._cipher

    def _make_key(self) -> None:
        """Create the key file, and sync it to disk before any secret that needs it is committed."""
        self._cipher, draft = None, f"{self._path}.new"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                file.write(os.urandom(_KEY_BYTES).hex() + "\n")
            sync(os.fsencode(draft))
            os.rename(draft, self._path)
            sync(os.fsencode(os.path.dirname(self._path)))
        except OSError as error:
            raise BadInput(f"cannot make the key {self._path}: {error.strerror}.") from None


def _place(project: str, name: str) -> bytes:
    """Return the associated data that ties an encrypted value to its project and name.

    A value that is moved to another row then cannot be decrypted.
    """
    return to_bytes(f"{project}\0{name}")
