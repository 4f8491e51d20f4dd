"""The TLS context for a route, built again whenever one of its files changes on disk.

Certificates are always verified. Contexts are shared by all kernels, since one takes tens of
milliseconds to build.
"""

import contextlib
import logging
import os
import ssl
import stat
import sys
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple, NoReturn

lazy import truststore

from llmbay import Host, LLMError

from ._settings import Tls

_MOST_CONTEXTS = 128

Files = dict[str, str]
"""Paths, by the name of the field or variable that gave each."""


class _Built(NamedTuple):
    context: ssl.SSLContext
    versions: list[tuple[int, ...]]


_built: OrderedDict[tuple[tuple[str, str], ...], _Built] = OrderedDict()


def tls_context(tls: Tls, host: Host) -> ssl.SSLContext:
    files = _files(tls, host)
    names = tuple(files.items())
    built = _built.get(names)
    try:
        versions = [_version(name, path) for name, path in names]
    except LLMError as error:
        error.retryable = built is not None  # a file that was there may be being replaced
        raise
    if built is None or built.versions != versions:
        try:
            built = _Built(_build(files), versions)
        except LLMError as error:
            if built is None:
                raise
            # A certificate and its key are replaced one after the other.
            message = f"{error} The last good certificates stay in use."
            host.record("tls_files_refused", message, level=logging.WARNING)
            built = _Built(built.context, versions)
    _remember(names, built)
    return built.context


def _remember(names: tuple[tuple[str, str], ...], built: _Built) -> None:
    # Each step is atomic, so threads need no lock, which a fork could inherit while it is held.
    _built[names] = built
    with contextlib.suppress(KeyError):
        _built.move_to_end(names)
    if len(_built) > _MOST_CONTEXTS:
        _built.popitem(last=False)


def _files(tls: Tls, host: Host) -> Files:
    given = {
        "tls.ca_file": tls.ca_file,
        "tls.cert_file": tls.cert_file,
        "tls.key_file": tls.key_file,
    }
    files = {
        name: os.path.join(host.home, os.path.expanduser(path))
        for name, path in given.items()
        if path
    }
    if not tls.ca_file:
        for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
            if path := os.environ.get(variable):
                return files | {variable: path}
    return files


def _version(name: str, path: str) -> tuple[int, ...]:
    if name == "SSL_CERT_DIR":  # OpenSSL looks into these folders as it needs them
        return ()
    try:
        found = os.stat(path)
    except OSError as error:
        raise _unusable(name, path, f"cannot be read ({error.strerror})") from None
    if not stat.S_ISREG(found.st_mode) or not found.st_size:
        raise _unusable(name, path, "is empty or is not a file")
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _build(files: Files) -> ssl.SSLContext:
    context = _trusting(files)
    context.set_alpn_protocols(["http/1.1"])
    if "tls.cert_file" in files:
        _load_client_certificate(context, files)
    return context


def _trusting(files: Files) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate authority is enough
    name = "tls.ca_file" if "tls.ca_file" in files else "SSL_CERT_FILE"
    if name in files:
        _load_authorities(context, name, files[name])
    elif "SSL_CERT_DIR" in files:
        context.load_verify_locations(capath=files["SSL_CERT_DIR"])
    elif sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        # Here truststore makes this same call, but for every connection, and each blocks the
        # event loop for tens of milliseconds.
        context.set_default_verify_paths()
    else:
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return context


def _load_authorities(context: ssl.SSLContext, name: str, path: str) -> None:
    try:
        with open(path, "rb") as file:
            is_der = file.read(2) == b"\x30\x82"  # as Windows exports a certificate
        if is_der:
            context.load_verify_locations(cadata=Path(path).read_bytes())
        else:
            context.load_verify_locations(cafile=path)
    except ssl.SSLError:
        raise _unusable(name, path, "holds no certificate in PEM or DER form") from None
    except OSError as error:
        raise _unusable(name, path, f"cannot be read ({error.strerror})") from None


def _load_client_certificate(context: ssl.SSLContext, files: Files) -> None:
    certificate = files["tls.cert_file"]
    key_name = "tls.key_file" if "tls.key_file" in files else "tls.cert_file"
    key = files[key_name]

    def refuse_to_ask() -> NoReturn:  # OpenSSL would wait for an answer on the terminal
        raise _unusable(key_name, key, "is encrypted; `openssl pkey` writes a plain copy")

    try:
        context.load_cert_chain(certificate, key, password=refuse_to_ask)
    except OSError as error:
        if not isinstance(error, ssl.SSLError):
            fault = f"cannot be read ({error.strerror})"
        elif error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            fault = "do not belong together"
        else:
            fault = "are not a certificate and a private key in PEM form"
        raise LLMError(
            f"The certificate in {certificate} and the key in {key} {fault}. "
            "Correct tls.cert_file or tls.key_file.",
            code="connection",
            retryable=False,
        ) from None


def _unusable(name: str, path: str, fault: str) -> LLMError:
    return LLMError(f"{path} {fault}. Correct {name}.", code="connection", retryable=False)
