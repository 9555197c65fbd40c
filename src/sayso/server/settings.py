"""How the server treats its clients."""

from dataclasses import dataclass
from urllib.parse import urlsplit

import sayso.limits as limits
from sayso.errors import SaysoError


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerSettings:
    api_keys: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()  # beside our own and localhost's
    is_loopback: bool = True  # whether only this machine can connect
    own_names: tuple[str, ...] = ()  # host names that mean this server, beside the loopback's
    max_requests: int = limits.REQUESTS
    ping_seconds: float = limits.KEEP_ALIVE_SECONDS  # of silence in a stream; 0 or less for never
    has_playground: bool = True
    has_slots: bool = True  # whether /slots answers
    replica: str = ""  # our id in a cluster
    # FastChat's controller, and the URL at which it is to find this worker.
    controller: str | None = None
    worker_address: str = ""

    def __post_init__(self) -> None:
        if self.controller and self.api_keys:
            raise SaysoError(
                "FastChat sends no key to its workers, so --controller-address cannot be combined "
                "with --api-key."
            )


def as_url(address: str, flag: str) -> str:
    """`host:port` means HTTP."""
    url = address.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable() and " " not in url:
            return url
    except ValueError:
        pass
    raise SaysoError(f"{flag} is {address!r}, which is not an address such as http://host:port.")
