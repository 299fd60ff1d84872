"""No test here opens a socket to anything but its own server. Other hosts appear only in audit events."""

import socket
import subprocess
import sys

import pytest

from sandbox import guard


@pytest.mark.parametrize(
    ("event", "arguments", "host"),
    [
        ("socket.connect", (None, ("192.0.2.1", 443)), "192.0.2.1"),
        ("socket.connect", (None, ("2001:db8::1", 443, 0, 0)), "2001:db8::1"),
        ("socket.connect", (None, (b"localhost.invalid", 443)), "localhost.invalid"),
        ("socket.sendto", (None, ("192.0.2.1", 53)), "192.0.2.1"),
        ("socket.getaddrinfo", ("compute.invalid", 443, 0, 0, 0), "compute.invalid"),
        ("socket.gethostbyname", ("127.0.0.1.invalid",), "127.0.0.1.invalid"),
    ],
)
def test_other_hosts_are_refused_and_remembered(event, arguments, host):
    with pytest.raises(PermissionError, match="loopback only"):
        sys.audit(event, *arguments)
    assert guard.refused.pop() == host


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_reached(host):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        client.connect((host, server.getsockname()[1]))
        assert client.getpeername() == server.getsockname()


def test_python_children_inherit_the_guard(tmp_path):
    event = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 443))"
    child = subprocess.run([sys.executable, "-c", event], cwd=tmp_path, capture_output=True, text=True)
    assert "PermissionError: the sandbox talks to loopback only" in child.stderr


def test_real_sockets_pass_through_the_guard(monkeypatch):
    """With loopback made to look foreign, even the test's own server is out of reach."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
        with pytest.raises(PermissionError, match="loopback only"):
            client.connect(server.getsockname())
    assert guard.refused.pop() == "127.0.0.1"
