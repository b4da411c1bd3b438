"""The budget and the rules of an open Run, the outside services that it may call, and an evaluator command."""

import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from ade.records.base import Record
from ade.records.evidence import EMBEDDING_MODEL
from ade.records.llm import BaseUrl, VariableName

Group = Literal["datasets", "web", "github", "papers"]
MB = 1_000_000


Address = Annotated[BaseUrl, AfterValidator(lambda url: url.rstrip("/"))]


class DiscoverySettings(Record):
    enabled: tuple[Group, ...] = Field(
        default=(), description="Which of `datasets`, `web`, `github` and `papers` the agents may reach."
    )
    hub_url: Address = Field(default="https://huggingface.co", description="The Hugging Face Hub, or a mirror.")
    viewer_url: Address = Field(
        default="https://datasets-server.huggingface.co", description="Its dataset viewer, for splits and samples."
    )
    hub_key_env: VariableName = Field(default="HF_TOKEN", description="The variable with the key for both, if any.")
    searxng_url: Address | None = Field(default=None, description="A SearXNG instance to search, in place of Brave.")
    brave_url: Address = Field(default="https://api.search.brave.com", description="The Brave Search API.")
    brave_key_env: VariableName = Field(default="BRAVE_API_KEY", description="The variable with the key that it needs.")
    github_url: Address = Field(default="https://api.github.com", description="GitHub's REST API.")
    github_key_env: VariableName = Field(
        default="GITHUB_TOKEN", description="The variable with its key. Code needs one."
    )
    arxiv_url: Address = Field(default="https://export.arxiv.org", description="The arXiv API.")
    scholar_url: Address = Field(default="https://api.semanticscholar.org", description="The Semantic Scholar API.")
    scholar_key_env: VariableName = Field(default="S2_API_KEY", description="The variable with its key, if any.")
    dblp_url: Address = Field(default="https://dblp.org", description="DBLP, or a mirror.")
    response_mb: float = Field(default=5.0, gt=0, description="The largest page or API response, unpacked.")
    download_mb: float = Field(default=200.0, gt=0, description="The largest download, unpacked.")
    downloads: int = Field(default=20, ge=0, description="The most downloaded files, over the Run.")
    timeout_s: float = Field(default=30.0, gt=0, description="For one request. A download gets twenty times as long.")
    wait_s: float = Field(default=60.0, ge=0, description="The longest wait for a rate limit, before each try.")


class EvaluatorCommand(Record):
    command: tuple[str, ...] = Field(
        min_length=1,
        description="Program and arguments, with `{checkpoint}`, `{output}` and, if you like, `{seed}` and `{folder}`.",
    )
    folder: str = Field(default=".", description="Relative paths in `command` and `files` start here.")
    files: tuple[str, ...] = Field(
        default=(), description="Files and folders that the score depends on, beyond those that `command` names."
    )
    timeout_s: float = Field(default=3600.0, gt=0, description="For one checkpoint.")

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: object) -> object:
        return shlex.split(command) if isinstance(command, str) else command

    @field_validator("command")
    @classmethod
    def _takes_and_gives(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        for name, what in (("{checkpoint}", "the model's folder"), ("{output}", "the file of scores to write")):
            if not any(name in word for word in command):
                raise ValueError(f"the command must have {name} among its arguments, which stands for {what}")
        return command


class ItemScore(Record):
    id: str
    score: float = Field(ge=0, le=1)
    prompt: str | None = None
    answer: str | None = None
    """The reference."""
    response: str | None = None


class ResearchSettings(Record):
    samples: int = Field(
        default=15_360, gt=0, description="The training budget: responses trained on or generated, over the whole Run."
    )
    experiments: int = Field(default=14, gt=0, description="The most experiments, each of which is evaluated once.")
    workers: int = Field(default=6, gt=0, description="The most Workers, forks included.")
    parallel: int = Field(default=3, gt=0, description="Workers that work at once; 1 makes them serial.")
    reviews: int = Field(default=3, ge=0, description="The most reviews; 0 runs without Reviewers.")
    gate: Literal["rules", "manual"] = Field(
        default="rules", description="`manual` stages every training request for the Main Agent or the operator."
    )
    staged_share: float = Field(
        default=0.4, gt=0, le=1, description="A request for more than this share of the budget is always staged."
    )
    demonstrations: str | None = Field(default=None, description="A file of trajectories that the pool starts with.")
    teachers: tuple[str, ...] = Field(
        default=(), description="Models that may be sampled: `openai:MODEL`, `anthropic:MODEL` or a Hugging Face id."
    )
    written_rows: int = Field(default=64, ge=0, description="Rows that agents may write themselves, over the Run.")
    default_recipe: bool = Field(
        default=False, description="Also spend the same budget on plain GRPO, as a baseline for the result."
    )
    reference: str | None = Field(default=None, description="A model that is scored for comparison and never trained.")
    evaluator: EvaluatorCommand | None = Field(
        default=None, description="A command that scores, in place of `data.val`."
    )
    embedding_model: str | None = Field(
        default=EMBEDDING_MODEL, description="For the overlap check, which is weaker with null and downloads nothing."
    )
    outside: bool = Field(default=False, description="Workers are played from outside, over `ade mcp` or `ade exp`.")
    stall_s: float = Field(default=1800.0, gt=0, description="A Worker that does nothing for this long is finalized.")
    discovery: DiscoverySettings = DiscoverySettings()
