"""Which proxy the environment names, as people write it. tests/system/test_web_proxy.py goes through a real one."""

import base64
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from steadfed_runtime.wire.options import Address, client_options
from steadfed_runtime.wire.proxy import connect, proxy_for

HUB = Address("hub.example.org", 7433)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(*variable) for variable in variables.items()]


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"HTTPS_PROXY": "http://p:3128/"}, "http://p:3128"),
        ({"http_proxy": " p:3128\n"}, "http://p:3128"),
        ({"https_proxy": "HTTP://p"}, "http://p:80"),
        ({"https_proxy": "http://[fd00::1]:3128"}, "http://[fd00::1]:3128"),
        ({"grpc_proxy": "http://first:1", "https_proxy": "http://p:2"}, "http://first:1"),
        ({"grpc_proxy": "", "https_proxy": "http://p:2"}, None),
        ({}, None),
    ],
)
def test_the_variables(environment, variables, url):
    environment(**variables)
    assert getattr(proxy_for(HUB), "url", None) == url


@pytest.mark.parametrize(
    ("exempted", "host", "direct"),
    [
        ("*", "hub.example.org", True),
        ("a.org, .Example.org", "hub.example.org", True),
        ("*.example.org", "hub.example.org", True),
        ("hub.example.org:7433", "HUB.example.org", True),
        ("hub.example.org:80", "hub.example.org", False),
        ("ample.org,,hub", "hub.example.org", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/30", "192.0.2.7", False),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("", "localhost", True),
    ],
)
def test_exemptions(environment, exempted, host, direct):
    environment(https_proxy="http://p:3128", NO_PROXY=exempted)
    assert (proxy_for(Address(host, 7433)) is None) == direct


@pytest.mark.parametrize("value", ["socks5://u:hunter2@p:1080", "https://u:hunter2@p", "http://u:hunter2@p:port"])
def test_another_kind_of_proxy_is_ignored_aloud(environment, caplog, value):
    environment(https_proxy=value)
    assert proxy_for(HUB) is None
    assert "https_proxy is ignored" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("written", "login"), [("me%40ward:p%2Fw%25", "me@ward:p/w%"), ("WARD\\me:12#a/b@c:é", "WARD\\me:12#a/b@c:é")]
)
def test_grpc_and_plain_sockets_ask_the_proxy_for_the_same(environment, written, login):
    def answer():
        with listener.accept()[0] as connection:
            request = connection.recv(2**12).decode()
            connection.sendall(b"HTTP/1.1 200 OK\r\nVia: test\r\n\r\nfirst words")
        return request

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as proxy:
        listener.settimeout(30)
        environment(HTTPS_PROXY=f"{written}@127.0.0.1:{listener.getsockname()[1]}")
        requests = [proxy.submit(answer), proxy.submit(answer)]
        with connect(HUB, 30) as tunnel:
            assert tunnel.recv(100) == b"first words"
        with grpc.insecure_channel(str(HUB), client_options(HUB)) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary("/a/b")(b"", timeout=30)
    for request in requests:
        assert request.result().startswith("CONNECT hub.example.org:7433 ")
        assert f"Basic {base64.b64encode(login.encode()).decode()}\r\n" in request.result()
