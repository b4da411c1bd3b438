"""A model's own way with tools: how it writes a call, and what its chat template puts between two of its turns.

Both are read off the template, by rendering a made-up turn. What the model wrote is never rendered again, since many
templates rewrite earlier turns, for instance to drop their thinking.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ade.engine.common.language import Language
from ade.engine.common.prompts import Chat, Prompt, Prompter, messages_of
from ade.engine.common.thinking import THINK_CLOSE, THINK_OPEN
from ade.engine.common.tokens import Tokens
from ade.episodes.wording import CALL_CLOSE, CALL_OPEN, CUT, RESULT
from ade.errors import JobFailed
from ade.records.episodes import ToolCall
from ade.records.recipe import Prompting

ASKED, SAID, NAME, VALUE = "adeasked", "adesaid", "adename", "adevalue"
"""Stand in a made-up conversation, to be found again in what the template makes of it."""
OPENING: Chat = [{"role": "user", "content": ASKED}]
EMPTY_THOUGHT = re.compile(rf"^\s*{THINK_OPEN}\s*{THINK_CLOSE}\s*")
LAST_TAG = re.compile(r"(<[^<>]+>)\s*$")
REMEMBERED = 4096
LONGEST_TOKEN = 64
"""In characters. It bounds how much of a flood is tokenized."""


class Between(NamedTuple):
    tokens: Tokens
    text: str
    opens_thinking: bool


class Dialogue:
    def __init__(self, language: Language, prompting: Prompting) -> None:
        self.language = language
        self.prompter = Prompter(language, prompting)
        self._tools = prompting.tools
        self._stops = language.decode([[each] for each in language.stop_ids])
        self.calls_in = lru_cache(REMEMBERED)(self._calls_in)
        self.between = lru_cache(REMEMBERED)(self._between)

    def cut(self, text: str, length: int, limit: int) -> tuple[str, bool]:
        """At most `limit` tokens of a result that has `length` characters in all, and whether a mark follows them."""
        if len(text.encode()) < limit and length == len(text):
            return text, False
        kept = text[: limit * LONGEST_TOKEN]
        tokens = self.prompter.spelled(lambda texts: texts[0], [kept])
        if len(tokens) > limit:
            kept = self.language.decode([tokens[:limit]])[0].rstrip("\ufffd")
        elif len(kept) == length:
            return text, False
        return kept + CUT.format(count=length - len(kept)), True

    def reply(self, prompt: Prompt, text: str, calls: Sequence[ToolCall]) -> Tokens:
        """A recorded turn, as the model would have to write it."""
        *said, stop = self.prompter.replies([prompt], [text])[0]
        written = self._written(calls, after_text=bool(text)) if calls else ""
        return (*said, *self.prompter.spelled(lambda _: written, []), stop)

    def _written(self, calls: Sequence[ToolCall], after_text: bool = False) -> str:
        if not self.prompter.knows_tools:
            return "".join(CALL_OPEN + json.dumps(each.model_dump(), ensure_ascii=False) + CALL_CLOSE for each in calls)
        whole = self._rendered(messages_of(SAID * after_text, calls), False).partition(ASKED)[2]
        cue = self._rendered([], True).partition(ASKED)[2].partition(THINK_OPEN)[0]
        turn = whole.partition(SAID)[2] if SAID in whole else EMPTY_THOUGHT.sub("", whole.removeprefix(cue))
        return turn[: max((turn.rfind(stop) for stop in self._stops if stop in turn), default=len(turn))]

    def _calls_in(self, text: str) -> tuple[ToolCall | None, ...]:
        """None stands for a call that cannot be read. A call that the model only thinks of is not made."""
        said = text.rpartition(THINK_CLOSE)[2].partition(THINK_OPEN)[0]
        if not self._tools:
            return ()
        return tuple(map(_checked, self._by_json(said, *self._tags) if self._tags else self._by_template(said)))

    def _by_json(self, said: str, opener: str, closer: str) -> Iterator[object]:
        if not opener and not (said.lstrip().startswith(("{", "[")) and '"name"' in said):
            return
        at = said.find(opener)
        while at >= 0:
            rest = said[at + len(opener) :].lstrip()
            try:
                found, end = json.JSONDecoder().raw_decode(rest)
            except (ValueError, RecursionError):
                found, end = None, 0
            found = found if rest[end:].lstrip().startswith(closer) else None
            yield from found if isinstance(found, list) and found else [found]
            at = said.find(opener, len(said) - len(rest) + end) if opener else -1

    def _by_template(self, said: str) -> list[object]:
        tokenizer = self.language.tokenizer
        if not getattr(tokenizer, "response_template", None):
            raise JobFailed(
                "model",
                f"{self.language.name!r} does not write its tool calls as JSON, and its tokenizer has no "
                "`response_template` to read them by. Save it with one, as TRL's `add_response_schema` sets it.",
            )
        tools: Any = [each.for_template for each in self._tools]

        def calls(text: str) -> list[object]:
            try:
                parsed = tokenizer.parse_response(text + self._stops[0], prefix="", tools=tools)
            except (ValueError, TypeError, KeyError):
                return [None]
            return [each.get("function", each) for each in parsed.get("tool_calls") or ()]

        # The parser completes a call that breaks off, which would then run without its last arguments.
        if not (closer := LAST_TAG.search(self._sample_call)):
            return calls(said)
        closed, tag, rest = said.rpartition(closer[1])
        return [*calls(closed + tag), *[None] * bool(calls(rest))]

    @cached_property
    def _sample_call(self) -> str:
        return self._written([ToolCall(name=NAME, arguments={"key": VALUE})])

    @cached_property
    def _tags(self) -> tuple[str, str] | None:
        """What stands before and after a call, if that is a JSON object."""
        text = self._sample_call
        for start in re.finditer(r"\{", text):
            with suppress(ValueError):
                found, end = json.JSONDecoder().raw_decode(text, start.start())
                if _checked(found) == ToolCall(name=NAME, arguments={"key": VALUE}):
                    before, after = text[: start.start()].strip(), text[end:].strip()
                    return before.removesuffix("[").strip(), after.removeprefix("]").strip()
        return None

    def _between(self, names: tuple[str, ...], results: tuple[str, ...]) -> Between:
        """From just after the model's stop token to the start of its next turn."""

        def write(shown: list[str]) -> str:
            if self.prompter.knows_tools:
                calls = [ToolCall(name=name or NAME, arguments={"key": VALUE}) for name in names]
                # One call, and only then the others' results, because some templates refuse several in a turn.
                messages = [*messages_of("", calls[:1]), *messages_of("", calls, shown)[1:]]
            else:
                answer = "\n".join(RESULT.format(result=each) for each in shown)
                messages = [{"role": "assistant", "content": VALUE}, {"role": "user", "content": answer}]
            rest = self._rendered(messages, True).partition(VALUE)[2]
            if not (ends := [(rest.find(stop), len(stop)) for stop in self._stops if stop in rest]):
                raise JobFailed(
                    "model",
                    f"The chat template of {self.language.name!r} ends no turn with a stop token. Use another model.",
                )
            return rest[sum(min(ends)) :]

        tokens = self.prompter.spelled(write, results)
        text = self.language.decode([tokens])[0]
        # A result may end in that tag too, and must open nothing.
        opens = text.rstrip().endswith(THINK_OPEN) and write([""] * len(results)).rstrip().endswith(THINK_OPEN)
        return Between(tokens, text, opens)

    def _rendered(self, messages: Chat, add_generation_prompt: bool) -> str:
        try:
            return self.prompter.chat([*OPENING, *messages], add_generation_prompt)
        except TemplateError as error:
            raise JobFailed(
                "model", f"The chat template of {self.language.name!r} refuses a tool's result: {error}."
            ) from error


def _checked(found: object) -> ToolCall | None:
    match found:
        case {"name": str(name)} if isinstance(found, dict):
            arguments = found.get("arguments", found.get("parameters", {}))
            # NaN, half a surrogate pair or deep nesting could not be stored.
            with suppress(ValueError, RecursionError):
                given = json.loads(arguments) if isinstance(arguments, str) else arguments
                return ToolCall.model_validate_json(json.dumps({"name": name, "arguments": given}, allow_nan=False))
    return None
