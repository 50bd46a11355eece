"""Why a server could not be read."""

import errno
import os
import socket
import ssl
from collections.abc import Iterator

import httpx

from specview.engine.api.address import Address
from specview.sessions.errors import SpecviewError


class Unavailable(SpecviewError):
    """A failure that often passes, as while a server starts, or that comes of its death."""


class Refused(SpecviewError):
    """The server answered with an error status. Its words are the detail."""

    status = 0


def status_failure(name: str, response: httpx.Response, path: str, if_denied: str) -> SpecviewError:
    status = response.status_code
    said = f"{name} answered {status} {httpx.codes.get_reason_phrase(status)} for {path}."
    if status >= 500 or status == 429:
        return Unavailable(said, "Check that the server is up, and read its log.")
    if status in (401, 403):
        next_step = if_denied
    elif response.next_request:
        onward = response.next_request.url
        next_step = f"It redirects to {onward.scheme}://{onward.netloc.decode()}{onward.path}."
    elif status == 404:
        next_step = "Check the URL's port and path prefix."
    elif response.request.method == "POST":
        next_step = "Change the prompt or the sampling: the server's own words give the reason."
    else:
        next_step = "The server's own words give the reason."
    refusal = Refused(said, next_step)
    refusal.status = status
    return refusal


def transport_failure(address: Address, error: BaseException, words: str) -> SpecviewError:
    name, causes = address.name, list(_causes(error))
    if address.ours:
        return Unavailable(f"The connection to {name} failed.", "Read its log.", words)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        next_step = "Name your certificate authority's file in SSL_CERT_FILE."
        return SpecviewError(f"{name} has a certificate that is not trusted.", next_step, words)
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        return Unavailable(f"{name} is not a known host.", "Check its spelling.")
    if any(type(cause) is ssl.SSLError for cause in causes):
        return SpecviewError(f"{name} failed to speak TLS.", "Try http:// for https://.", words)
    if not isinstance(error, httpx.ConnectError):
        next_step = "Check that it is up, that this is its HTTP port, and whether it needs https."
        return Unavailable(f"{name} broke off its reply, or does not speak HTTP.", next_step, words)
    codes = [cause.errno for cause in causes if isinstance(cause, OSError) and cause.errno]
    reason = os.strerror(codes[-1] if codes else errno.ENOTCONN).lower()
    return Unavailable(
        f"{name} cannot be reached: {reason}.",
        "Check the host and port (vLLM's default is 8000), and that the server is up.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
