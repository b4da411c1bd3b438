import shutil
import socket
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest

from ade.memory.store import Store
from ade.records import events as ev
from tests.report.reading import pages_of, rows_of, tags_of, text_of

ODD_NAME = "study/<img src=x> #1?"


@pytest.fixture
def folder(sound_run, tmp_path):
    for name in ("runs/one", f"runs/{ODD_NAME}", "outside"):
        shutil.copytree(sound_run.folder, tmp_path / name, ignore=shutil.ignore_patterns("checkpoints", "*.html"))
    (tmp_path / "runs" / "link").symlink_to(tmp_path / "outside")
    (tmp_path / "runs" / "broken").mkdir()
    (tmp_path / "runs" / "broken" / "run.db").write_text("no database")
    return tmp_path / "runs"


@pytest.fixture
def ask(serve, folder):
    address = urlsplit(serve(folder)).netloc

    def request(path, method="GET", **headers):
        connection = HTTPConnection(address)
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        connection.close()
        return reply

    return request


def test_the_index_lists_every_run_and_one_that_is_broken_spoils_nothing(ask):
    index = ask("/?page=").text
    rows = rows_of(index, "runs")
    assert [row[0].partition("reward-math")[0] for row in rows] == ["broken", "one", ODD_NAME]
    assert rows[0][1] == "unreadable"
    links = [attributes["href"] for tag, attributes in tags_of(index) if tag == "a"]
    assert ['id="leaderboard"' in ask(link).text for link in links] == [False, True, True]
    assert "run.db" in text_of(ask("/runs/broken/?page=").text)


def test_it_serves_the_files_pages_and_the_records_that_the_file_leaves_out(ask, sound_run):
    pages = pages_of(sound_run.folder)
    for route in ("", "memory", "trial/L1-P2-T1"):
        assert ask(f"/runs/one/?page={route}").text == pages[route]
    uncited = next(route for n in range(48) if (route := f"record/baseline/responses/{n}") not in pages)
    assert "problem_id" in ask(f"/runs/one/?page={uncited}").text
    assert [row[0] for row in rows_of(ask("/runs/one/?page=table/baseline/responses/46").text, "rows")] == ["46", "47"]


def test_nothing_outside_the_pages_can_be_reached_and_nothing_is_written(ask, folder):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    outside = quote(str(folder.parent / "outside"), safe="")
    paths = ["/runs/../outside/", "/runs/%2e%2e%2foutside/", f"/runs/{outside}/", "/runs/link/", "/runs/one/run.db"]
    routes = ["../../outside", "trial/..", "trial/%00", "record/../../run.db", "table/baseline/responses/-1", "record"]
    for path in (*paths, *(f"/runs/one/?page={route}" for route in routes)):
        assert ask(path).status == 404, path
    assert {ask("/runs/one/", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert ask("/runs/one/").status == 200
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_request_under_another_sites_name_is_refused(ask):
    assert {ask("/", Host=host).status for host in ("evil.test", "localhost.evil.test:80", "127.0.0.1.test", "[")} == {
        403
    }
    assert {ask("/", Host=host).status for host in ("localhost:9000", "127.0.0.1", "[::1]:8765")} == {200}
    policy = ask("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_a_page_is_sent_again_only_when_it_has_changed(ask, folder):
    version = ask("/runs/one/?page=").headers["ETag"]
    assert ask("/runs/one/?page=", If_None_Match=version).status == 304
    Store.open(folder / "one").append(ev.Guided(key="1", text="Try shorter answers."))
    assert "Try shorter answers." in ask("/runs/one/?page=", If_None_Match=version).text


def test_a_missing_folder_or_a_taken_port_is_explained(ade_command, tmp_path):
    assert "is not a folder" in ade_command("serve", tmp_path / "none")[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, error = ade_command("serve", tmp_path, "--port", taken.getsockname()[1])
    assert code == 2
    assert "another --port" in error


def test_a_runs_address_without_its_slash_is_redirected(ask):
    reply = ask("/runs/one")
    assert (reply.status, reply.headers["location"]) == (307, "/runs/one/")


def test_each_column_of_the_index_holds_one_metric_against_one_reference(ask, sound_run):
    index, gain = ask("/?page=").text, sound_run.summary.confirmation.against_base
    assert "points of Average" in index
    assert all(name in index for name in ("In the loop vs baseline", "Held out vs baseline", "Held out vs untrained"))
    assert rows_of(index, "runs")[1][5].replace("\u2212", "-").startswith(f"{gain.value:+.1f}")


def test_a_page_of_a_table_says_that_its_download_is_partial_and_leads_back(ask):
    page = ask("/runs/one/?page=table/baseline/responses/46").text
    assert all(words in page for words in ("records-47-to-48-of-48", "Previous records", "hold only these 2"))
