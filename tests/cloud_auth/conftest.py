"""Made-up accounts whose token servers are on loopback. No library is left to search further."""

import json
import os
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import trustme

from llmbay import Kernel


@pytest.fixture(autouse=True)
def sealed(llmbay_home, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "CLOUDSDK_")):
            monkeypatch.delenv(name)
    for name, value in {
        "HOME": llmbay_home,
        "BOTO_CONFIG": llmbay_home / "none",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
        "GOOGLE_APPLICATION_CREDENTIALS": llmbay_home / "google.json",
        "GOOGLE_CLOUD_PROJECT": "acme-1",
        "NO_GCE_CHECK": "true",
    }.items():
        monkeypatch.setenv(name, str(value))
    look_up, strays = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **keywords):
        if host not in ("127.0.0.1", "localhost"):
            strays.append(host)
            raise OSError(f"A test tried to reach {host}.")
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert not strays


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        server.requests.append(parse_qs(form))
        token = server.fixed or f"made-up-token-{len(server.requests)}"
        server.asked.release()
        server.open.wait()
        expiry = datetime.now(UTC) + timedelta(seconds=server.lifetime)
        answer = {"access_token": token, "expires_in": server.lifetime, "token_type": "Bearer"}
        answer |= {"AccessKeyId": "ASIAMADEUP", "SecretAccessKey": "made-up", "Token": token}
        answer |= {"Expiration": expiry.isoformat()}
        body = json.dumps({"error": "invalid_grant"} if server.refuses else answer).encode()
        self.send_response(400 if server.refuses else 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def sign_in(llmbay_home, monkeypatch):
    """`sign_in(auth)` sets up an account of that cloud, and gives its token server."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), TokenHandler)
    server.requests, server.lifetime, server.refuses, server.fixed = [], 3600, False, None
    server.open, server.asked = threading.Event(), threading.Semaphore(0)
    server.open.set()
    address, subject = f"127.0.0.1:{server.server_port}", llmbay_home / "subject"
    subject.write_text("made-up-subject")
    serving = []

    def start(auth):
        if auth == "aws":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://{address}/keys")
        elif auth == "google":
            account = {
                "type": "external_account",
                "audience": "made-up",
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "token_url": f"http://{address}/token",
                "credential_source": {"file": str(subject)},
                "quota_project_id": "payer-1",
            }
            (llmbay_home / "google.json").write_text(json.dumps(account))
        else:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(llmbay_home / "ca.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(llmbay_home / "ca.pem"))
            monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"https://{address}")
            monkeypatch.setenv("AZURE_TENANT_ID", "made-up-tenant")
            monkeypatch.setenv("AZURE_CLIENT_ID", "made-up-client")
            monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(subject))
        serving.append(threading.Thread(target=server.serve_forever, args=[0.01], daemon=True))
        serving[0].start()
        return server

    yield start
    server.open.set()
    if serving:
        server.shutdown()
    server.server_close()


@pytest.fixture
def connect():
    """`connect(section, **fields)` gives a kernel with those fields on the route `cloud`."""
    kernels = []

    def make(section, others=None, **fields):
        settings = {section: {"routes": {"cloud": fields}}, **(others or {})}
        kernels.append(Kernel(settings=settings))
        return kernels[-1]

    yield make
    for kernel in kernels:
        kernel.close()
