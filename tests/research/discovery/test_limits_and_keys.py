"""What holds for every service."""

from dataclasses import replace
from email.utils import formatdate

import pytest

from ade.errors import InputError, Paused
from ade.records.research.settings import DiscoverySettings
from ade.research.discovery import fetching
from ade.research.discovery.fetching import Fetcher, Service

KEY = "not-a-real-key-0123"


@pytest.fixture
def service(server, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    return Service("It", server.url, 3, "SOME_KEY", "X-Key", "")


def test_requests_keep_the_pace_of_their_own_service(fetcher, service, server, waits):
    server.serve("/")
    one = fetcher()
    for each in (service, replace(service, name="Another"), service, service):
        one.get(each, "/")
    assert waits == [3, 3]


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda now: {"Retry_After": 20}),
        (503, lambda now: {"Retry_After": formatdate(now + 20, usegmt=True)}),
        (403, lambda now: {"X_RateLimit_Remaining": 0, "X_RateLimit_Reset": int(now) + 20}),
        (429, lambda now: {"RateLimit": '"api";r=0;t=20'}),
    ],
)
def test_it_waits_as_long_as_it_is_asked_to(fetcher, service, server, waits, status, headers):
    server.serve("/", status=status, **headers(fetching.time()))
    server.serve("/", "Now.")
    assert fetcher().get(service, "/") == b"Now."
    assert waits == [pytest.approx(20, abs=1)]


def test_a_long_pause_is_refused_at_once_and_remembered(fetcher, failure, service, server, waits):
    server.serve("/", status=429, Retry_After=3600)
    one = fetcher()
    assert all("3600 s" in str(failure(one.get, service, "/")) for _ in range(2))
    assert (len(server.requests), waits) == (1, [])


def test_it_gives_up_after_three_tries_and_never_retries_a_refusal(fetcher, failure, service, server, waits):
    server.serve("/busy", status=429, Retry_After="soon")
    server.serve("/shut", status=403)
    assert [failure(fetcher().get, service, path).kind for path in ("/busy", "/shut")] == ["over_quota", "forbidden"]
    assert (len(server.requests), waits) == (4, [3, 4])


@pytest.mark.parametrize("status", [429, None], ids=["a pause", "a silent server"])
def test_a_halt_ends_any_wait(service, server, status):
    def stop_if_halted():
        checks.extend(server.requests)
        if len(checks) > 3:
            raise Paused("Halted.")

    checks = []
    server.serve("/", status=status, Retry_After=50)
    with pytest.raises(Paused):
        Fetcher(DiscoverySettings(), fetching.Pace(), stop_if_halted).get(service, "/")
    assert len(server.requests) == 1


def test_a_silent_server_times_out(fetcher, failure, service, server):
    server.serve("/", status=None)
    assert "over 0.2 s" in str(failure(fetcher(timeout_s=0.2).get, service, "/"))


def test_the_key_stays_with_its_service(fetcher, service, server):
    server.serve("/first", status=307, Location="/second")
    server.serve("/second", status=302, Location="http://site.example/third")
    server.serve("/third", "Stored.")
    assert fetcher().get(service, "/first") == b"Stored."
    assert [KEY in str(each.headers) for each in server.requests] == [True, True, False]


def test_another_host_cannot_send_the_request_back_to_a_private_service(fetcher, failure, service, server):
    server.serve("/first", status=302, Location="http://site.example/second")
    server.serve("/second", status=302, Location=f"{server.url}/admin")
    assert failure(fetcher().get, service, "/first").kind == "forbidden"
    assert len(server.requests) == 2


def test_a_key_is_never_shown(fetcher, failure, service, server, monkeypatch):
    server.serve("/", {"message": f"{KEY} is wrong"}, status=401)
    assert failure(fetcher().get, service, "/").said == "[key] is wrong"
    monkeypatch.setenv("SOME_KEY", f"{KEY}\nX: y")
    assert KEY not in str(failure(fetcher().get, service, "/"))


@pytest.mark.parametrize("setting", [{"hub_url": f"https://me:{KEY}@host"}, {"hub_key_env": KEY}])
def test_a_key_cannot_be_put_in_the_settings(setting):
    with pytest.raises(InputError, match="setting") as raised:
        DiscoverySettings(**setting)
    assert KEY not in str(raised.value)
