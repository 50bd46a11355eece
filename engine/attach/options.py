"""What to attach to."""

from dataclasses import dataclass, field

from specview.engine.api.address import Address


@dataclass(frozen=True)
class AttachOptions:
    servers: tuple[Address, ...] = ()
    prometheus: Address | None = None  # in place of the servers
    match: str = ""  # PromQL label matchers
    model: str | None = None  # None: every model that has a drafter
    interval: float = 1.0
    timeout: float = 5.0  # for a whole reply, however slowly it drips
    wait: float = 1.0  # how long to keep trying at the start, where that can help
    api_key: str | None = field(default=None, repr=False)
