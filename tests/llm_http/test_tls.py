"""Whom a route trusts, what it shows, and failures that no retry can heal."""

import datetime
import socket
import ssl
import threading

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from llmbay import LLMError, SettingsError

TRUSTING = {"ca_file": "ca.pem"}
CLIENT = TRUSTING | {"cert_file": "me.pem", "key_file": "me.key"}


def ask(kernel):
    return kernel.complete("Hi", model="chat/m").text


def lasting_failure(kernel):
    with pytest.raises(LLMError) as caught:
        ask(kernel)
    assert (caught.value.code, caught.value.retryable) == ("connection", False), caught.value
    return str(caught.value)


@pytest.fixture
def issue(llmbay_home):
    """Writes a client certificate and its key under the names in CLIENT."""

    def write(authority):
        issued = authority.issue_cert("client.example")
        issued.cert_chain_pems[0].write_to_path(llmbay_home / "me.pem")
        issued.private_key_pem.write_to_path(llmbay_home / "me.key")

    return write


def test_ssl_cert_file_is_trusted_while_it_is_set(connect, serve_tls, llmbay_home, monkeypatch):
    kernel = connect(base_url=serve_tls().url)
    monkeypatch.setenv("SSL_CERT_FILE", str(llmbay_home / "ca.pem"))
    assert ask(kernel)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "tls.ca_file" in lasting_failure(kernel)


def test_truststore_verifies_where_openssl_has_no_bundle(connect, serve_tls, monkeypatch):
    paths = ssl.get_default_verify_paths()._replace(cafile=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    tls = {"cert_file": "both.pem"}  # a context of its own, since the usual one is remembered
    kernel = connect(base_url=serve_tls().url, tls=tls)
    issued = trustme.CA().issue_cert("client.example")
    issued.private_key_and_cert_chain_pem.write_to_path(kernel.host.home / "both.pem")
    assert "tls.ca_file" in lasting_failure(kernel)


def test_a_routes_authority_is_its_only_one(connect, serve_tls, llmbay_home, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(llmbay_home / "ca.pem"))
    trustme.CA().cert_pem.write_to_path(llmbay_home / "other.pem")
    url = serve_tls().url
    assert ask(connect(base_url=url))
    assert "not trusted" in lasting_failure(connect(base_url=url, tls={"ca_file": "other.pem"}))


def test_a_path_may_be_relative_absolute_or_under_the_tilde(
    connect, serve_tls, llmbay_home, monkeypatch
):
    monkeypatch.setenv("HOME", str(llmbay_home))
    url = serve_tls().url
    for path in ("ca.pem", "./ca.pem", "~/ca.pem", llmbay_home / "ca.pem"):
        assert ask(connect(base_url=url, tls={"ca_file": path}))


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        lambda pem: "# Autorité\n".encode() + trustme.CA().cert_pem.bytes() + pem,
        lambda pem: ssl.PEM_cert_to_DER_cert(pem.decode()),
    ],
    ids=["notepad", "bundle", "der"],
)
def test_an_authority_is_read_as_people_save_it(connect, serve_tls, authority, llmbay_home, saved):
    (llmbay_home / "ca.pem").write_bytes(saved(authority.cert_pem.bytes()))
    assert ask(connect(base_url=serve_tls().url, tls=TRUSTING))


def test_a_bad_certificate_gets_no_request_and_its_own_remedy(connect, serve_tls, authority):
    past = datetime.datetime(2020, 1, 1)
    remedies = {
        "renewed": authority.issue_cert("127.0.0.1", not_after=past),
        "Set base_url": authority.issue_cert("elsewhere.example"),
        "tls.ca_file": trustme.CA().issue_cert("127.0.0.1"),
    }
    for remedy, certificate in remedies.items():
        server = serve_tls(certificate)
        assert remedy in lasting_failure(connect(base_url=server.url, tls=TRUSTING))
        assert (server.connections, len(server.requests)) == (1, 0)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_server_that_demands_a_certificate(connect, serve_tls, authority, issue, version):
    url = serve_tls(clients=authority, version=version).url
    assert "tls.cert_file" in lasting_failure(connect(base_url=url, tls=TRUSTING))
    kernel = connect(base_url=url, tls=CLIENT)
    issue(trustme.CA())
    assert "tls.cert_file" in lasting_failure(kernel)
    issue(authority)
    assert ask(kernel)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("ca.pem", None, "Correct tls.ca_file"),
        ("me.pem", None, "Correct tls.cert_file"),
        ("me.key", None, "Correct tls.key_file"),
        ("ca.pem", b"", "is empty"),
        ("ca.pem", b"<html>", "holds no certificate"),
        ("me.pem", b"<html>", "are not a certificate and a private key"),
        ("me.key", trustme.CA().private_key_pem.bytes(), "do not belong together"),
        (
            "me.key",
            serialization.load_pem_private_key(
                trustme.CA().private_key_pem.bytes(), None
            ).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.BestAvailableEncryption(b"phrase"),
            ),
            "is encrypted",
        ),
    ],
    ids=["no-ca", "no-cert", "no-key", "empty", "bad-ca", "bad-cert", "mismatch", "encrypted"],
)
def test_an_unusable_file_is_named_and_nothing_is_sent(
    connect, serve_tls, authority, issue, llmbay_home, name, content, said
):
    issue(authority)
    path, server = llmbay_home / name, serve_tls()
    path.unlink() if content is None else path.write_bytes(content)
    message = lasting_failure(connect(base_url=server.url, tls=CLIENT))
    assert (said in message, str(path) in message, server.connections) == (True, True, 0)


@pytest.mark.parametrize(
    ("tls", "said"),
    [
        ({"key_file": "me.key"}, "add cert_file"),
        ({"ca_file": ""}, "path of a file"),
        ({"cert_file": "me.pem", "key_file": "-----BEGIN PRIVATE KEY----- hunter2"}, "contents"),
        ({"verify": False}, "unknown field"),
    ],
)
def test_senseless_settings_are_refused(connect, tls, said):
    with pytest.raises(SettingsError, match=said) as caught:
        connect(tls=tls).status()
    assert "hunter2" not in str(caught.value)


def test_a_replaced_authority_ends_trust_in_kept_connections(connect, serve_tls, llmbay_home):
    kernel = connect(base_url=serve_tls().url, tls=TRUSTING)
    assert ask(kernel)
    trustme.CA().cert_pem.write_to_path(llmbay_home / "ca.pem")
    assert "not trusted" in lasting_failure(kernel)


def test_half_a_rotation_keeps_the_last_good_pair_and_a_removal_does_not(
    connect, serve_tls, authority, issue, llmbay_home, observer
):
    server = serve_tls(clients=authority)
    kernel = connect([observer], base_url=server.url, tls=CLIENT)
    issue(authority)
    assert ask(kernel)
    renewed = authority.issue_cert("client.example")
    renewed.cert_chain_pems[0].write_to_path(llmbay_home / "me.pem")
    assert ask(kernel) == ask(kernel)
    assert (len(observer.of("tls_files_refused")), server.connections) == (1, 1)
    renewed.private_key_pem.write_to_path(llmbay_home / "me.key")
    assert (bool(ask(kernel)), server.connections) == (True, 2)
    (llmbay_home / "me.key").unlink()
    with pytest.raises(LLMError, match="key_file") as caught:
        ask(kernel)
    assert caught.value.retryable


def test_a_stream_finishes_when_its_settings_change(connect, serve_tls, llmbay_home):
    server = serve_tls().answers("Li", "ma", hold_after=1)
    kernel = connect(base_url=server.url, tls=TRUSTING)
    trustme.CA().cert_pem.write_to_path(llmbay_home / "other.pem")
    with kernel.stream("Hi", model="chat/m") as stream:
        pieces = stream.text()
        assert next(pieces) == "Li"
        changed = {"openai": {"routes": {"chat": {"tls": {"ca_file": "other.pem"}}}}}
        kernel.host.source("test", 1).publish(changed)
        assert "not trusted" in lasting_failure(kernel)
        server.release()
        assert list(pieces) == ["ma"]


def test_leaving_a_tls_stream_closes_it_at_once(connect, serve_tls):
    server = serve_tls().answers("Li", "ma", hold_after=1)
    with connect(base_url=server.url, tls=TRUSTING).stream("Hi", model="chat/m") as stream:
        next(stream)
    server.wait_for_abandoned()


@pytest.mark.parametrize(
    ("answer", "retryable"), [(b"HTTP/1.1 400 Bad Request\r\n\r\n", False), (b"", True)]
)
def test_a_plain_port_is_final_but_a_cut_handshake_is_not(connect, answer, retryable):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(LLMError) as caught:
            ask(connect(base_url=f"https://127.0.0.1:{listener.getsockname()[1]}"))
    assert (caught.value.retryable, "http://" in str(caught.value)) == (retryable, not retryable)
