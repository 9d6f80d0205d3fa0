"""Keep the flags of `server run` in the home, for the servers that start there later."""

import json
import os
from contextlib import suppress

from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.spec.config import Config, load_config, with_flags


def remembered_flags(home: Home) -> dict[str, str]:
    with suppress(FileNotFoundError), open(home.server_flags) as file:
        try:
            return dict(json.load(file))
        except (ValueError, TypeError):
            raise Unavailable(
                f"{home.server_flags} is damaged. Next: delete it, and give surefoot server run "
                "its flags again, including any --db and --store"
            ) from None
    return {}


def remember(home: Home, flags: dict[str, str]) -> None:
    if flags == remembered_flags(home):
        return
    try:
        with open(draft := home.server_flags + ".new", "w") as file:
            json.dump(flags, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, home.server_flags)
    except OSError as error:
        raise Unavailable(f"cannot write to {home.server_flags}: {error.strerror}.") from None


def remembered_config(home: Home) -> Config:
    return with_flags(load_config(home.config), remembered_flags(home))


def options_outside_the_ledger(config: Config) -> dict[str, str]:
    """Return the options of `server run` that a restored ledger needs, and does not bring along."""
    options = {
        "listen": config.listen,
        "tls_cert": config.tls_cert,
        "tls_key": config.tls_key,
        "store": config.store,
    }
    return {name: value for name, value in options.items() if value}
