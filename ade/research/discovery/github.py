"""GitHub's REST API: its searches, and a repository's README."""

from abc import abstractmethod
from typing import Generic, TypeVar

from pydantic import BaseModel

from ade.records.research.discovery import GithubKind
from ade.research.discovery.fetching import PAGE_HITS, Document, Fetcher, Hit, Hits, Params, Service, parsed

VERSION = {"X-GitHub-Api-Version": "2022-11-28"}
SEARCH_INTERVAL_S = 2.0
"""30 a minute, with a key."""
SLOW_INTERVAL_S = 6.0
"""10 a minute: for code, and for any search without a key."""
README_INTERVAL_S = 1.0


class _Item(BaseModel):
    html_url: str

    @abstractmethod
    def hit(self) -> Hit: ...


class _Repository(_Item):
    full_name: str
    description: str | None = None
    stargazers_count: int | None = None
    language: str | None = None
    pushed_at: str | None = None

    def hit(self) -> Hit:
        facts = self.model_dump(include={"stargazers_count", "language", "pushed_at"})
        return Hit(self.full_name, self.html_url, self.description, facts)


class _Match(BaseModel):
    fragment: str = ""


class _Code(_Item):
    path: str
    repository: _Repository
    text_matches: list[_Match] = []

    def hit(self) -> Hit:
        text = "\n...\n".join(each.fragment for each in self.text_matches)
        return Hit(f"{self.repository.full_name}: {self.path}", self.html_url, text)


class _Issue(_Item):
    title: str
    body: str | None = None
    state: str
    comments: int | None = None
    updated_at: str | None = None

    def hit(self) -> Hit:
        return Hit(self.title, self.html_url, self.body, self.model_dump(include={"state", "comments", "updated_at"}))


class _User(_Item):
    login: str
    type: str | None = None

    def hit(self) -> Hit:
        return Hit(self.login, self.html_url, facts={"type": self.type})


Item = TypeVar("Item", bound=_Item)


class _Found(BaseModel, Generic[Item]):
    total_count: int
    items: list[Item]


def search_github(fetcher: Fetcher, kind: GithubKind, query: str, page: int) -> Hits:
    def search(shape: type[_Found[Item]], service: Service, path: str, qualifier: str = "") -> Hits:
        params: Params = {"q": qualifier + query, "per_page": PAGE_HITS, "page": page}
        found = parsed(shape, fetcher.get(service, f"/search/{path}", params), service.name)
        return Hits.counted([each.hit() for each in found.items], page, found.total_count)

    if kind == "code":
        code = _service(fetcher, "GitHub's code search", SLOW_INTERVAL_S, ".text-match")
        code.require_key()
        return search(_Found[_Code], code, "code")
    service = _service(fetcher, "GitHub's search", SEARCH_INTERVAL_S)
    if not service.key:
        service = _service(fetcher, service.name, SLOW_INTERVAL_S)
    if kind == "repositories":
        return search(_Found[_Repository], service, "repositories")
    if kind == "users":
        return search(_Found[_User], service, "users")
    return search(_Found[_Issue], service, "issues", "is:issue " if kind == "issues" else "is:pull-request ")


def read_readme(fetcher: Fetcher, repository: str) -> Document:
    body = fetcher.get(_service(fetcher, "GitHub", README_INTERVAL_S, ".raw"), f"/repos/{repository}/readme")
    return Document(f"github:{repository}", body.decode(errors="replace"))


def _service(fetcher: Fetcher, name: str, interval_s: float, media: str = "") -> Service:
    headers = {"Accept": f"application/vnd.github{media}+json", **VERSION}
    return Service(name, fetcher.settings.github_url, interval_s, fetcher.settings.github_key_env, headers=headers)
