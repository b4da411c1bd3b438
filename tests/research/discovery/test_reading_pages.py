"""An agent picks the address, so ADE must reach the public internet and nothing else."""

import gzip
import shutil
import ssl
import subprocess

import pytest

from ade.research.discovery.web import read_page

NOT_PUBLIC = """
127.0.0.1 localhost 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 224.0.0.1 192.0.0.192
168.63.129.16 255.255.255.255 198.18.0.1 2130706433 0x7f000001 0x7f.1 127.1 017700000001 0177.0.0.1 127.0.0.1. 0
[::1] [::] [fe80::1] [fe80::1%25eth0] [fd00:ec2::254] [fec0::1] [ff0e::1] [::ffff:127.0.0.1] [::ffff:a9fe:a9fe]
[::127.0.0.1] [64:ff9b::10.0.0.1] [2002:7f00:1::] [2001:0:4136:e378:8000:63bf:3fff:fdd2] inner.example mixed.example
site.example@127.0.0.1 user:word@site.example site.example:22
"""
OTHER_SCHEMES = ["file:///etc/passwd", "ftp://site.example/", "gopher://site.example/", "data:text/plain,x"]
REFUSED = [*(f"http://{host}/" for host in NOT_PUBLIC.split()), *OTHER_SCHEMES]


@pytest.fixture(autouse=True)
def _inner_names(internet):
    internet.names |= {"inner.example": ["10.1.2.3"], "mixed.example": [internet.public, "::1"]}


def test_what_is_not_public_is_refused_before_any_connection(fetcher, failure, internet):
    for url in [*REFUSED, "site.example", "//site.example/", "http://", "http://[::1", "http://\x00/"]:
        assert failure(read_page, fetcher(), url).kind in ("forbidden", "malformed"), url
    assert not internet.connections
    assert set(internet.lookups) == {"localhost", "inner.example", "mixed.example"}


def test_a_redirect_is_held_to_the_same_rule(fetcher, failure, internet, server):
    for number, url in enumerate(REFUSED):
        server.serve(f"/{number}", status=302, Location=url)
        assert failure(read_page, fetcher(), f"http://site.example/{number}").kind in ("forbidden", "failed"), url
    assert internet.connections == [(internet.public, 80)] * len(REFUSED)


def test_it_connects_to_the_address_that_it_checked_and_through_no_proxy(fetcher, internet, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://10.0.0.9:3128")
    server.serve("/", "<p>Here.</p>")
    assert read_page(fetcher(), "http://site.example/").text == "Here."
    assert (internet.lookups, internet.connections) == (["site.example"], [(internet.public, 80)])
    assert server.requests[0].headers["Host"] == "site.example"


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl to make a certificate")
def test_the_certificate_must_be_that_of_the_name(fetcher, failure, internet, server, tmp_path, monkeypatch):
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=site"
    command = ["openssl", "req", *options.split(), "-addext", "subjectAltName=DNS:site.example"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    server.serve("/", "Safe.")
    internet.names["other.example"] = [internet.public]
    assert read_page(fetcher(), "https://site.example/").text == "Safe."
    assert failure(read_page, fetcher(), "https://other.example/").kind == "failed"
    assert len(server.requests) == 1


def test_a_page_is_its_visible_text_in_its_own_encoding(fetcher, server):
    page = "<meta charset=latin-1><script>hidden()</script><h1>Café</h1><p>One &amp; two.</p>".encode("latin-1")
    server.serve("/old", status=301, Location="/new")
    server.serve("/new", gzip.compress(page), Content_Type="text/html", Content_Encoding="gzip")
    read = read_page(fetcher(), "http://site.example/old")
    assert (read.source, read.text) == ("http://site.example/new", "Café\n\nOne & two.")


@pytest.mark.parametrize("charset", ["utf-7", "unicode_escape", "zlib", "idna", "nonsense"])
def test_no_declared_encoding_yields_text_that_cannot_be_stored(fetcher, server, charset):
    server.serve("/", b"+2AA- \\ud800 \xff word", Content_Type=f"text/plain; charset={charset}")
    assert read_page(fetcher(), "http://site.example/").text.encode().endswith(b"word")


def test_what_cannot_be_read_says_why(fetcher, failure, server):
    server.serve("/paper", b"%PDF", Content_Type="application/pdf")
    server.serve("/loop", status=302, Location="/loop")
    server.serve("/bomb", gzip.compress(bytes(10_000_000)), Content_Encoding="gzip")
    server.serve("/damaged", b"not gzip", Content_Encoding="gzip")
    for path, says in {"paper": "neither", "loop": "redirects", "bomb": "5 MB", "damaged": "Decoding"}.items():
        assert says in str(failure(read_page, fetcher(), f"http://site.example/{path}"))
    assert failure(read_page, fetcher(), "http://site.example/absent").kind == "not_found"
    assert failure(read_page, fetcher(), "http://absent.example/").kind == "not_found"
