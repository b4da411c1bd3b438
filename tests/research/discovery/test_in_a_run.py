"""Discovery as a Worker of a real open Run meets it."""

import json

from jinja2 import Template

from ade.records.research.discovery import Discover
from ade.records.research.events import Acted
from ade.research.experiment_os import offered
from ade.research.integrity import all_flags
from ade.roles.prompting.prompts import prompt_sources
from tests.support.research import MARKER, finished, marked_items, one_worker, research_of
from tests.support.runs import problem_sets

COMMIT = "c0" * 20
KEY = "not-a-real-key-0123"
FILLER = "".join(f"Note {number} is about the weather, and about nothing else at all.\n" for number in range(60))


def test_each_group_is_offered_only_when_it_is_enabled(lab):
    def names(seat, *groups):
        actions = offered(lab.config(research={"discovery": {"enabled": groups}}), ["sft"], seat)
        return [each.action for each in actions if issubclass(each, Discover)]

    assert names("worker") == names("reviewer", "web") == []
    assert (names("worker", "web"), names("main", "web")) == (["search_web", "read_page"], ["search_web"])


def test_a_worker_finds_and_registers_data_and_is_shown_no_item(lab, server, addresses, waits, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    item = marked_items()[0]
    reworded = item.text.replace("Start with", "Begin at").replace("Subtract", "Take away")
    assert reworded != item.text
    honest = [{"problem": each.text, "answer": each.answer} for each in problem_sets().train[256:262]]
    rows = [{"problem": item.text, "answer": item.answer}, {"problem": reworded, "answer": item.answer}, *honest]
    content = "".join(json.dumps(row) + "\n" for row in rows)
    listing = {"id": "o/sums", "sha": COMMIT, "tags": ["license:mit"], "siblings": [{"rfilename": "train.jsonl"}]}
    server.serve("/api/datasets", [{"id": "o/sums"}, {"id": "o/leak", "description": f"{FILLER} {item.text}"}])
    server.serve("/api/datasets/o/sums/revision/main", listing)
    server.serve("/splits", {"splits": [{"dataset": "o/sums", "config": "default", "split": "train"}]})
    server.serve("/rows", {"rows": [{"row": row | {"x": float("nan")}} for row in rows[:4]], "num_rows_total": 8})
    server.serve("/rows", {"error": f"Cannot read {item.text}"}, status=422)
    server.serve(f"/datasets/o/sums/resolve/{COMMIT}/train.jsonl", status=302, Location="http://site.example/stored")
    server.serve("/stored", content)
    server.serve("/datasets/o/sums/resolve/main/README.md", f"{FILLER}{item.text}\nThe answer is hidden.\n{FILLER}")
    # Each line is a passage, and the item runs over the end of the first page.
    words = item.text.split()
    halves = (" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :]))
    spread = "".join(line.ljust(599) + "\n" for line in ["Hello."] * 15 + [*halves] + ["Bye."] * 3)
    server.serve("/page", spread, Content_Type="text/plain")

    def worker(seat):
        prompt = Template(prompt_sources(None)["discovery.jinja"])
        assert "`download_dataset`" in prompt.render(task=seat.view.task, worker=True)
        assert not prompt.render(task={"discovery": ()}, worker=True).strip()
        found = seat.do("search_datasets", query="sums")
        assert ([each["title"] for each in found["hits"]], found["withheld"]) == (["o/sums"], 1)
        files = seat.do("inspect_dataset", dataset="o/sums")
        assert (files["commit"], files["tags"], files["files"][0]["file"]) == (COMMIT, ["license:mit"], "train.jsonl")
        splits = seat.do("inspect_dataset", dataset="o/sums", kind="splits")["splits"]
        assert splits == [{"config": "default", "split": "train"}]
        card = seat.do("inspect_dataset", dataset="o/sums", kind="card")
        assert (card["withheld"], card["text"].count("[withheld]"), "hidden" in card["text"]) == (3, 1, False)
        assert card["text"].startswith("Note 0 ")

        sample = seat.do("sample_dataset", dataset="o/sums", count=4)
        assert (sample["rows"], sample["withheld"]) == ([row | {"x": None} for row in honest[:2]], 2)
        assert "withheld" in seat.blocked("sample_dataset", dataset="o/sums").message

        pages = [seat.do("read_page", url="http://site.example/page", page=page)["text"] for page in (1, 2)]
        assert set(" ".join(pages).split()) == {"Hello.", "[withheld]", "Bye."}
        assert seat.blocked("read_page", url="http://site.example/page", page=3).message == "The last page is 2."
        assert seat.blocked("read_page", url=f"{server.url}/stored").kind == "forbidden"
        assert "Discovery is off for `papers`" in seat.blocked("search_papers", query="sums").message

        file = seat.do("download_dataset", dataset="o/sums", file="train.jsonl")["file"]
        assert seat.blocked("download_dataset", dataset="o/sums", file="train.jsonl").kind == "over_quota"
        assert seat.blocked("read_file", file=file).kind == "forbidden"
        adding = {"name": "sums", "source": "The Hub.", "file": file}
        assert "2 of the 8 rows overlap" in seat.blocked("add_data", **adding).message
        entry = seat.do("add_data", **adding, drop_overlap=True)
        assert (entry["rows"], entry["dropped"]) == (6, 2)
        origin = seat.do("inspect_data", entry=entry["entry"])["origin"]
        assert (origin["kind"], origin["source"]) == ("download", f"hf:o/sums/train.jsonl@{COMMIT}")
        return finished()

    discovery = {**addresses, "enabled": ["datasets", "web"], "downloads": 1}
    seats = {"coordinator": one_worker(samples=0), "worker": worker}
    run = lab.run(seats=seats, research={"discovery": discovery, "embedding_model": None})

    research = research_of(run)
    assert run.summary.research.workers[0].state == "finished"
    assert not list(all_flags(research))
    answers = b"".join(research.store.files.get(each.answer) for each in research.store.all(Acted)).decode()
    assert MARKER.lower() not in answers.lower()
    assert {each.path for each in server.requests if KEY not in str(each.headers)} == {"/stored", "/page"}
    stored = [*map(research.store.files.get, research.store.files.digests()), (run.folder / "run.db").read_bytes()]
    assert not any(KEY.encode() in each for each in stored)
