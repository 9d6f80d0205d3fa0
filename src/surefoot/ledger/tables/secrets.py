"""Projects' secrets. The ledger holds only their encrypted values."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class SecretRow(Row):
    """A secret's name, and who set it and when. It does not include the value."""

    project: str
    name: str
    set_by: str
    set_at: float


class SecretReads(Tables):
    """Looks up secrets."""

    def all(self) -> list[SecretRow]:
        return self._database.all(SecretRow, "secrets")

    def any(self) -> SecretRow | None:
        return self._database.first(SecretRow, "any_secret")

    def encrypted_value(self, project: str, name: str) -> bytes | None:
        return self._database.first_value(bytes, "secret", project=project, name=name)


class SecretWrites(SecretReads):
    """Sets and deletes secrets."""

    def save(self, secret: SecretRow, encrypted_value: bytes) -> None:
        self._database.run(
            "save_secret",
            project=secret.project,
            name=secret.name,
            sealed=encrypted_value,
            set_by=secret.set_by,
            set_at=secret.set_at,
        )

    def delete(self, project: str, name: str) -> SecretRow | None:
        row = self._database.first(SecretRow, "secret_without_value", project=project, name=name)
        if row:
            self._database.run("delete_secret", project=project, name=name)
        return row

    def delete_all(self, project: str) -> None:
        self._database.run("delete_secrets", project=project)
