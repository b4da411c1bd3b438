"""The actions that reach outside the Run. Each is offered only while its group is enabled."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StringConstraints

from ade.records.research.actions import TEAM, WORKER, Action
from ade.records.research.settings import Group

GithubKind = Literal["repositories", "code", "issues", "pull_requests", "users"]
PaperKind = Literal["arxiv", "arxiv_author", "scholar", "dblp", "dblp_authors", "dblp_venues"]

# These become parts of an address, so none can be `.` or `..`.
_PART = r"\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*"
Repository = Annotated[str, Field(pattern=rf"^{_PART}/{_PART}$", max_length=200, description="`OWNER/NAME`.")]
Revision = Annotated[
    str,
    Field(
        pattern=rf"^{_PART}(/{_PART})*$",
        max_length=200,
        description="A branch or commit. `refs/convert/parquet` has most data sets as Parquet.",
    ),
]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
Part = Annotated[int, Field(ge=1, description="A long text or list comes in pages.")]


class Discover(Action):
    group: ClassVar[Group]


class Search(Discover):
    query: Words
    page: int = Field(default=1, ge=1, le=10)


class SearchDatasets(Search):
    """Search the names of Hugging Face data sets, the most downloaded first. One or two words work best."""

    roles = TEAM
    group = "datasets"


class InspectDataset(Discover):
    """Read a Hugging Face data set's `files` (with sizes, tags and licence), configs and `splits`, or `card`."""

    roles = WORKER
    group = "datasets"
    dataset: Repository
    kind: Literal["files", "splits", "card"] = "files"
    revision: Revision = "main"
    page: Part = 1


class SampleDataset(Discover):
    """Read some rows of a Hugging Face data set."""

    roles = WORKER
    group = "datasets"
    dataset: Repository
    config: Words = "default"
    split: Words = "train"
    start: int = Field(default=0, ge=0)
    count: int = Field(default=5, ge=1, le=20)


class DownloadDataset(Discover):
    """Download one JSON, CSV, TSV or Parquet file of a Hugging Face data set. `add_data` then registers it."""

    roles = WORKER
    group = "datasets"
    dataset: Repository
    file: Words = Field(description="As `inspect_dataset` lists it.")
    revision: Revision = "main"


class SearchWeb(Search):
    """Search the web."""

    roles = TEAM
    group = "web"


class ReadPage(Discover):
    """Read the text of a public web page. PDF is not read."""

    roles = WORKER
    group = "web"
    url: str = Field(min_length=1, max_length=2000)
    page: Part = 1


class SearchGithub(Search):
    """Search GitHub. Qualifiers such as `repo:OWNER/NAME` and `language:python` work."""

    roles = TEAM
    group = "github"
    kind: GithubKind = "repositories"


class ReadReadme(Discover):
    """Read a GitHub repository's README."""

    roles = WORKER
    group = "github"
    repository: Repository
    page: Part = 1


class SearchPapers(Search):
    """Search by plain words: arXiv by text or by author, Semantic Scholar, or DBLP's papers, authors or venues."""

    roles = TEAM
    group = "papers"
    kind: PaperKind = "arxiv"
