"""The two ways in which a request fails, which callers treat differently."""

from specview.sessions.errors import SpecviewError


class Unavailable(SpecviewError):
    """A failure that often passes, as while a server starts, or that comes of its death."""


class Refused(SpecviewError):
    """The server answered with an error status. Its words are the detail."""

    status = 0
