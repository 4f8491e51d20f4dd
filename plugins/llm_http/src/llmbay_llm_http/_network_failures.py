"""Say why a server could not be reached, what to set, and whether trying again can help."""

import ssl
from collections.abc import Iterator

import aiohttp
from aiohttp.http_exceptions import BadHttpMessage, LineTooLong

from llmbay import LLMError

from ._connections import LONGEST_HEADER, MOST_HEADERS, HungUp
from ._failures import excerpt
from ._proxies import Proxy

_OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not yet, or no longer, valid
_FOR_ANOTHER_HOST = (62, 64)  # and for one that has another name, or another address
# These are parts of OpenSSL's names for its reasons. Any other, such as a cut line, may pass.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL", "LENGTH_TOO_LONG")
_CLIENT_REFUSED = ("CERTIFICATE", "UNKNOWN_CA", "ACCESS_DENIED", "ALERT_DECRYPT_ERROR")
_NOTHING_IN_COMMON = ("PROTOCOL", "INSUFFICIENT_SECURITY", "TOO_SMALL", "LEGACY_RENEGOTIATION")
_SET_A_CERTIFICATE = "set tls.cert_file and tls.key_file on the route to one that it accepts"


def network_failure(error: Exception, origin: str | None, proxy: Proxy | None) -> LLMError:
    """For an error that came before the head of the response was whole."""
    peer = f"{origin} through the proxy {proxy.url}" if proxy else str(origin)
    if isinstance(error, aiohttp.ServerTimeoutError):
        late = LLMError(f"Connecting to {peer} took longer than timeouts.connect.", "timeout")
        late.reached_server = False
        return late
    if proxy and isinstance(error, aiohttp.ClientHttpProxyError):
        return proxy_refusal(error.status, origin, proxy)
    for cause in _causes(error):
        if lasting := _lasting_tls_fault(cause, error, peer):
            return LLMError(lasting, code="connection", retryable=False)
        if _is_oversized(cause):
            return LLMError(
                f"{peer} sent a header of over {LONGEST_HEADER:,} bytes, or over {MOST_HEADERS} "
                "headers. Check base_url.",
                code="too_large",
            )
    if isinstance(error, HungUp):
        message = f"The connection to {peer} was closed before the answer began."
        if str(origin).startswith("https:") and not (error.reused or error.heard):
            # Some servers refuse a client in this way, without a word.
            message += f" If the server demands a client certificate, {_SET_A_CERTIFICATE}."
        return LLMError(message, code="connection")
    reason = excerpt(str(error) or type(error).__name__)[:300]
    check = "the proxy and base_url" if proxy else "base_url"
    return LLMError(f"Could not reach {peer}: {reason}. Check {check}.", code="connection")


def proxy_refusal(status: int, origin: str | None, proxy: Proxy) -> LLMError:
    if status == 407:
        remedy = "Put a name and password that it accepts in its URL, as http://NAME:PASSWORD@HOST."
    else:
        remedy = "Check base_url, or go round the proxy with NO_PROXY or `proxy: direct`."
    return LLMError(
        f"The proxy {proxy.url} answered a request for {origin} with HTTP {status}. {remedy}",
        code="connection",
        status=status,
        retryable=status >= 500 or status in (408, 429),
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_oversized(error: BaseException) -> bool:
    too_many = isinstance(error, BadHttpMessage) and "Too many headers" in error.message
    return too_many or isinstance(error, LineTooLong)


def _lasting_tls_fault(cause: BaseException, error: Exception, peer: str) -> str | None:
    if not isinstance(cause, ssl.SSLError) or isinstance(cause, aiohttp.ClientError):
        return None  # aiohttp's wrappers pass for OpenSSL's errors, but lack their details
    reason = getattr(cause, "reason", None) or ""

    def says(parts: tuple[str, ...]) -> bool:
        return any(part in reason for part in parts)

    if isinstance(cause, ssl.SSLCertVerificationError):
        return _certificate_fault(cause, peer)
    if says(_NOT_TLS) and isinstance(error, aiohttp.ClientConnectorError):  # in the handshake
        return (
            f"{peer} does not speak TLS. Check the port, and whether base_url or the proxy "
            "should begin with http://."
        )
    if says(_CLIENT_REFUSED):
        return f"{peer} demands a valid client certificate ({reason}); {_SET_A_CERTIFICATE}."
    if "HANDSHAKE_FAILURE" in reason:
        return (
            f"{peer} refused the TLS handshake. If it demands a client certificate, "
            f"{_SET_A_CERTIFICATE}. Otherwise it offers no cipher that is still safe."
        )
    if "UNRECOGNIZED_NAME" in reason:
        return f"{peer} has no certificate for that host name. Correct base_url."
    if says(_NOTHING_IN_COMMON):
        return f"{peer} offers no safe form of TLS ({reason}). Update it, or correct base_url."
    return None


def _certificate_fault(error: ssl.SSLCertVerificationError, peer: str) -> str:
    if error.verify_code in _OUT_OF_DATE:
        remedy = "Have it renewed, or correct this machine's clock."
    elif error.verify_code in _FOR_ANOTHER_HOST:
        remedy = "Set base_url to a host that the certificate names."
    else:
        remedy = (
            "For a private authority, set tls.ca_file on the route, or SSL_CERT_FILE, to its "
            "certificate."
        )
    return f"The certificate of {peer} is not trusted: {error.verify_message.rstrip('.')}. {remedy}"
