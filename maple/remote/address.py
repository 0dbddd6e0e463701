"""Whom to dial for a cluster, and what to tell a person who must log in."""

import sys
from dataclasses import dataclass
from pathlib import Path

from maple.clusters.profile import Profile
from maple.config import HOST_PATTERN, ConnectionSettings
from maple.errors import MapleError
from maple.remote.errors import LoginNeeded
from maple.remote.invocation import command


@dataclass(frozen=True)
class Address:
    cluster: str
    host: str
    user: str | None
    port: int | None
    ssh_config: Path | None
    # Why `maple login` cannot work, if it cannot.
    cannot_share: str | None

    @property
    def ssh_flags(self) -> list[str]:
        """The user and port, where they override the ssh config."""
        given = (("-l", self.user), ("-p", self.port))
        return [word for flag, value in given if value is not None for word in (flag, str(value))]

    def login_needed(self, cause: str) -> LoginNeeded:
        if self.cannot_share:
            return LoginNeeded(f"{cause} {self.cannot_share}")
        return LoginNeeded(f"{cause} In a terminal, run {command('login', self.cluster)}")


def address_of(profile: Profile, settings: ConnectionSettings) -> Address:
    """Raises MapleError unless the config or the profile names a valid host."""
    table = f"[clusters.{profile.id}.connection] of config.toml"
    host = settings.host or profile.access.host
    if host is None:
        raise MapleError(
            f"No login node is known for {profile.id}. Set `host` in {table}, "
            'or `via = "here"` if this machine is one.'
        )
    if not HOST_PATTERN.fullmatch(host):
        raise MapleError(f"{host[:60]!r} is not a host name. Set `host` in {table}.")
    ssh_config = Path(settings.ssh_config).expanduser() if settings.ssh_config else None
    if ssh_config and not ssh_config.is_file():
        raise MapleError(f"There is no file {ssh_config}. Mend `ssh_config` in {table}.")
    return Address(
        profile.id, host, settings.user, settings.port, ssh_config, _cannot_share(profile)
    )


def _cannot_share(profile: Profile) -> str | None:
    if not profile.access.shares_connections:
        return (
            f"{profile.name} does not allow shared SSH connections, so Maple cannot reuse a "
            "login. Install Maple on its login node and run it there."
        )
    if sys.platform == "win32":
        return (
            "OpenSSH for Windows cannot share a login. Use a key or certificate, "
            "or run Maple in WSL or on the login node."
        )
    return None
