"""The prompts: for each kind of view, a system prefix that never changes within a Run, and the view as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jinja2 import DictLoader, StrictUndefined, TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ade.errors import InputError, unknown
from ade.records import views
from ade.records.config import MODES, Mode
from ade.records.llm import JsonObject
from ade.records.research.views import MainView, OpenReviewerView, WorkerView
from ade.roles.prompting.excerpts import Excerpts, Room, compact, quoted
from ade.roles.prompting.tables import ViewTables

PACKAGED = Path(__file__).parents[2] / "prompts"
STAGES: dict[type[views.View], str] = {
    views.CoordinatorView: "coordinator",
    views.BuilderView: "builder",
    views.RevisionView: "revision",
    views.DesignView: "design",
    views.FindingsView: "findings",
    views.LabellingView: "labelling",
    views.ReviewerView: "reviewer",
    views.PlanSummaryView: "plan_summarizer",
    views.RunSummaryView: "run_summarizer",
    MainView: "main_agent",
    WorkerView: "worker",
    OpenReviewerView: "open_reviewer",
}

Access = Literal["tools", "inline", "files", "outside"]
"""How an agent reads its view and delivers: by tool calls, in a single request, in a folder, or from outside."""


@dataclass(frozen=True)
class Prompt:
    system: str
    view: str


def prompt_sources(folder: Path | None) -> dict[str, str]:
    """The packaged templates by file name, each replaced by the file of that name in `folder` if there is one."""
    sources = {path.name: path.read_text(encoding="utf-8") for path in sorted(PACKAGED.glob("*.jinja"))}
    if folder is None:
        return sources
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder of prompts named as those in {PACKAGED}.")
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if path.name not in sources:
            raise InputError(f"{path}: {unknown('prompt', path.name, sources)}")
        sources[path.name] = _checked(path)
    return sources


def _checked(path: Path) -> str:
    try:
        source = path.read_text(encoding="utf-8-sig")
        _environment({}).compile(source)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as a UTF-8 text file.") from error
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Fix the template's syntax.") from error
    return source


def _environment(sources: Mapping[str, str]) -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        loader=DictLoader(sources), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"quoted": quoted, "compact": compact}
    return environment


class Prompts:
    def __init__(self, sources: Mapping[str, str], memory_tokens: int, mode: Mode = "ade") -> None:
        self._environment = _environment(sources)
        self._environment.globals["mode"] = MODES[mode]
        self._memory_tokens = memory_tokens

    def render(self, view_tables: ViewTables, schema: JsonObject, access: Access, room: Room) -> Prompt:
        view = view_tables.view
        stage = STAGES[type(view)]
        # The system prefix is handed only what is fixed for the Run, so no template can spoil the provider's cache.
        fixed = {"access": access, "task": getattr(view, "task", None), "moves": getattr(view, "moves", ())}
        show = Excerpts(view_tables, self._memory_tokens, room)
        # A Run stores its prompts, and users replace them, so the names that they read never change.
        tables = {"shelf": view_tables.own, "evidence": view_tables.evidence_tables}
        return Prompt(
            system=self._render(f"{stage}.jinja", fixed),
            view=self._render(f"{stage}.view.jinja", fixed | tables | {"view": view, "show": show, "schema": schema}),
        )

    def rejection(self, faults: Sequence[str]) -> str:
        return self._render("rejection.jinja", {"faults": faults})

    def _render(self, name: str, variables: Mapping[str, object]) -> str:
        try:
            return self._environment.get_template(name).render(variables).strip()
        except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise InputError(
                f"The prompt {name} cannot be rendered: {error}. Fix the template, and start a new Run with it."
            ) from error
