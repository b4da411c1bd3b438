"""From a problem's text to the tokens that the model reads."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from ade.engine.common.language import Language
from ade.engine.common.thinking import THINK_CLOSE, THINK_OPEN
from ade.engine.common.tokens import Tokens
from ade.episodes.wording import OFFER
from ade.errors import JobFailed
from ade.records.episodes import Tool, ToolCall
from ade.records.problems import Problem
from ade.records.recipe import Example, Prompting

PLACEHOLDER = "{problem}"
DATE_FUNCTION = "strftime_now"
DATE_CODES = (*"aAbBcdDeFHIjmMpSTxXyYzZ", "-d", "-m")
# Around a number, stands in for a text while the template is rendered. These are private-use characters.
MARKER = "\ue0ad\ue0de"
THINK_TAGS = re.compile(f"({THINK_OPEN}|{THINK_CLOSE})")


Chat = list[dict[str, Any]]


def messages_of(text: str, calls: Sequence[ToolCall], results: Sequence[str] = ()) -> Chat:
    """A turn with its calls, and any results, as chat templates take them. Mistral's wants ids of nine characters."""
    made = [
        {"id": f"call{number:05}", "type": "function", "function": {"name": each.name, "arguments": each.arguments}}
        for number, each in enumerate(calls)
    ]
    answers = (
        {"role": "tool", "name": call.name, "tool_call_id": each["id"], "content": result}
        for call, each, result in zip(calls, made, results, strict=False)
    )
    return [{"role": "assistant", "content": text, "tool_calls": made}, *answers]


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    opens_thinking: bool = False
    stop: tuple[str, ...] = ()
    problem: Problem | None = None
    """For an environment to begin its episode with."""

    def ended(self, response: str) -> str | None:
        """The response up to its first stop text, if it has one. Leading space and thinking end nothing."""
        start = response.rfind(THINK_CLOSE) + len(THINK_CLOSE) if THINK_CLOSE in response else 0
        if THINK_OPEN in response[start:] or (self.opens_thinking and not start):
            return None
        start = len(response) - len(response[start:].lstrip())
        ends = [end for text in self.stop if (end := response.find(text, start)) >= 0]
        return response[: min(ends)] if ends else None


def check_prompts(model: Language, prompts: Sequence[Prompt]) -> None:
    name, context, vocabulary = model.name, model.context_tokens, model.vocabulary
    for prompt in prompts:
        if not prompt.tokens:
            raise JobFailed("model", f"The tokenizer of {name!r} makes no token of a prompt. Use another model.")
        if max(prompt.tokens) >= vocabulary:
            message = f"The tokenizer of {name!r} has tokens that the model lacks. Save it with its own tokenizer."
            raise JobFailed("model", message)
        if context is not None and len(prompt.tokens) >= context:
            raise JobFailed(
                "model",
                f"A prompt of {len(prompt.tokens)} tokens leaves no room for a response in the {context} that "
                f"{name!r} can read. Shorten the problem or the examples, or use a model with a longer context.",
            )


class Prompter:
    def __init__(self, model: Language, prompting: Prompting) -> None:
        self._model = model
        self._tokenizer = model.tokenizer
        self._prompting = prompting
        added = self._tokenizer.added_tokens_decoder
        special_ids = {*self._tokenizer.all_special_ids, *(number for number in added if added[number].special)}
        self._special_texts = self._tokenizer.convert_ids_to_tokens(sorted(special_ids))
        self._control_ids = special_ids - {self._tokenizer.unk_token_id}
        self._bos = self._tokenizer.bos_token_id
        self._wants_bos = self._bos is not None and self._tokenizer.encode("0")[:1] == [self._bos]

    def prompts(
        self, problems: Sequence[str], system: str | None = None, earlier: Sequence[Example] = ()
    ) -> list[Prompt]:
        """`system` takes the place of the configured one, and the `earlier` turns follow the examples."""
        if not problems:
            return []
        texts = self._render(problems, system, earlier)
        history = [system or "", *(turn.problem + "\n" + turn.solution for turn in earlier)]
        prompts = []
        for problem, text, tokens in zip(problems, texts, self._encode(texts), strict=True):
            if any(map(self._spells_special, [problem, *history])):
                tokens = self._encode_guarded(problem, system, earlier)
            prompts.append(Prompt(self._with_one_bos(tokens), text.rstrip().endswith(THINK_OPEN), self._stop))
        return prompts

    def asking(self, problems: Sequence[Problem]) -> list[Prompt]:
        prompts = self.prompts([problem.text for problem in problems])
        return [replace(prompt, problem=problem) for prompt, problem in zip(prompts, problems, strict=True)]

    def replies(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Tokens]:
        """The tokens that the model would have to choose in order to answer each prompt with its text, and stop."""
        texts = [self._as_the_template_has_it(text, prompt) for text, prompt in zip(texts, prompts, strict=True)]
        if not self._tokenizer.chat_template and not self._prompting.template[-1:].isspace():
            texts = [" " + text for text in texts]
        return [
            (*(self._spell_reply(text) if self._spells_special(text) else tokens), self._end_of_turn)
            for text, tokens in zip(texts, self._encode(list(texts)), strict=True)
        ]

    @cached_property
    def knows_tools(self) -> bool:
        """Whether its chat template shows the tools, a call and a result. If not, ADE words them itself."""
        if not self._tokenizer.chat_template:
            raise JobFailed(
                "model", f"{self._model.name!r} has no chat template, which episodes need. Use a chat model."
            )
        tool = Tool(name="offered", description="", parameters={"type": "object", "properties": {}})
        chat = [
            {"role": "user", "content": "?"},
            *messages_of("", [ToolCall(name="called", arguments={})], ["answered"]),
        ]
        with suppress(TemplateError, TypeError):  # Some add the text of a turn to a list.
            text = self._tokenizer.apply_chat_template(chat, [tool.for_template], tokenize=False)
            return all(word in text for word in ("offered", "called", "answered"))
        return False

    def chat(self, messages: Chat, add_generation_prompt: bool) -> str:
        [text] = self._apply_template([messages], add_generation_prompt)
        return text

    def spelled(self, write: Callable[[list[str]], str], texts: Sequence[str]) -> Tokens:
        """What `write` makes of the texts, in which its own special tokens stay special and theirs become text."""
        hidden = [
            f"{MARKER}{number}{MARKER}" if self._spells_special(text) else text for number, text in enumerate(texts)
        ]
        pieces = write(hidden).split(MARKER)
        tokens, *later_pieces = self._encode(pieces[::2])
        for number, piece in zip(pieces[1::2], later_pieces, strict=True):
            tokens += self._spell(texts[int(number)]) + piece
        return tuple(tokens)

    def unknown_tokens(self, problems: Sequence[str]) -> list[int]:
        """For each prompt, its unknown tokens and the characters that the tokenizer drops without a trace."""
        frame = [self._prompting.system or ""]
        frame += [self._turn(example.problem) + " " + example.solution for example in self._prompting.examples]
        texts = [" ".join([*frame, self._turn(problem)]).strip() for problem in problems]
        characters = sorted({character for text in texts for character in text if not character.isspace()})
        dropped = [each for each, tokens in zip(characters, self._encode(characters), strict=True) if not tokens]
        return [
            Counter(tokens)[self._tokenizer.unk_token_id] + sum(map(text.count, dropped))
            for text, tokens in zip(texts, self._encode(texts, as_text=True), strict=True)
        ]

    def _as_the_template_has_it(self, reply: str, prompt: Prompt) -> str:
        """With one think span at most, which is closed before the answer, counting what the prompt ends in."""
        cue, inserted = self._reply_frame
        if prompt.opens_thinking:
            if THINK_CLOSE not in reply and THINK_OPEN not in reply:
                return inserted + reply if THINK_CLOSE in inserted else THINK_CLOSE + reply
            thought = reply.removeprefix(THINK_OPEN)
            return thought.lstrip("\n") if cue.endswith("\n") else thought
        if cue.rstrip().endswith(THINK_CLOSE):
            return reply.rpartition(THINK_CLOSE)[2].lstrip("\n")
        return inserted + reply if THINK_CLOSE in inserted and THINK_CLOSE not in reply else reply

    @cached_property
    def _reply_frame(self) -> tuple[str, str]:
        """How a prompt ends, and what the template puts between that and a plain reply."""
        if not self._tokenizer.chat_template:
            return "", ""
        asked = [{"role": "user", "content": "?"}]
        try:
            [prompt] = self._apply_template([asked], add_generation_prompt=True)
            [whole] = self._apply_template([[*asked, {"role": "assistant", "content": MARKER}]], False)
        except TemplateError as error:
            raise JobFailed("model", f"The chat template of {self._model.name!r} refuses a reply: {error}.") from error
        return prompt, whole.partition(MARKER)[0].removeprefix(prompt) if whole.startswith(prompt) else ""

    @cached_property
    def _stop(self) -> tuple[str, ...]:
        """A base model has no turn to end, and goes on to invent the next example. It stops where that would begin."""
        prompting = self._prompting
        if self._tokenizer.chat_template:
            return prompting.stop
        if opening := prompting.template.partition(PLACEHOLDER)[0].strip().partition("\n")[0]:
            return (*prompting.stop, f"\n{opening}")
        apart = prompting.examples and not any("\n\n" in example.solution for example in prompting.examples)
        return (*prompting.stop, "\n\n") if apart else prompting.stop

    @cached_property
    def _dated_template(self) -> str | None:
        """transformers hands a template no function of ours, so a macro stands in for the one that reads the clock."""
        template = self._tokenizer.get_chat_template()
        if DATE_FUNCTION not in template:
            return None
        day = self._prompting.date or date.today()
        filled = "".join(f" | replace('%{code}', '{day.strftime('%' + code)}')" for code in DATE_CODES)
        return f"{{% macro {DATE_FUNCTION}(form) %}}{{{{ form{filled} }}}}{{% endmacro %}}\n{template}"

    def _turn(self, problem: str) -> str:
        return self._prompting.template.replace(PLACEHOLDER, problem)

    @cached_property
    def _end_of_turn(self) -> int:
        """The stop token with which the chat template ends the assistant's turn, which need not be the EOS."""
        stop_ids = self._model.stop_ids
        if not stop_ids:
            raise JobFailed("model", f"{self._model.name!r} has no stop token to end a turn with. Use another model.")
        [text] = self._render([MARKER], None, [Example(problem="?", solution=MARKER)])
        [between] = self._encode([text.split(MARKER)[1]])
        candidates = [*between, self._tokenizer.eos_token_id, *stop_ids]
        return next(token for token in candidates if token in stop_ids)

    def _render(self, problems: Sequence[str], system: str | None, earlier: Sequence[Example]) -> list[str]:
        render = self._render_chats if self._tokenizer.chat_template else self._render_plain
        prompting, told = self._prompting, self._prompting.system if system is None else system
        if prompting.tools and not self.knows_tools:
            listed = "\n".join(json.dumps(each.model_dump(), ensure_ascii=False) for each in prompting.tools)
            told = "\n\n".join(filter(None, [told, OFFER.format(tools=listed)]))
        try:
            return render(problems, told, [*prompting.examples, *earlier])
        except TemplateError as error:
            cure = "Leave out the system prompt or the examples"
            if system is not None:
                cure = "The pool's trajectories have system turns: remove them from the file"
            refusal = f"The chat template of {self._model.name!r} refuses the prompt: {error}."
            raise JobFailed("model", f"{refusal} {cure}, or use another model.") from error

    def _render_plain(self, problems: Sequence[str], system: str | None, examples: list[Example]) -> list[str]:
        parts = [system] if system else []
        for example in examples:
            turn = self._turn(example.problem)
            parts.append(turn + ("" if turn[-1:].isspace() else " ") + example.solution)
        return ["\n\n".join([*parts, self._turn(problem)]) for problem in problems]

    def _render_chats(self, problems: Sequence[str], system: str | None, examples: list[Example]) -> list[str]:
        earlier = [] if system is None else [{"role": "system", "content": system}]
        for example in examples:
            earlier.append({"role": "user", "content": self._turn(example.problem)})
            earlier.append({"role": "assistant", "content": example.solution})
        chats = [[*earlier, {"role": "user", "content": self._turn(problem)}] for problem in problems]
        return self._apply_template(chats, add_generation_prompt=True)

    def _apply_template(self, chats: Sequence[Chat], add_generation_prompt: bool) -> list[str]:
        offered = self._prompting.tools
        tools: Any = [each.for_template for each in offered] if offered and self.knows_tools else None
        texts = self._tokenizer.apply_chat_template(
            list(chats),
            tools,
            chat_template=self._dated_template,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
        )
        return [str(text) for text in texts]

    def _encode(self, texts: list[str], as_text: bool = False) -> list[list[int]]:
        if not texts:
            return []
        encoded = self._tokenizer(
            texts, add_special_tokens=False, split_special_tokens=as_text, return_attention_mask=False, verbose=False
        )
        return list(encoded["input_ids"])

    def _spells_special(self, text: str) -> bool:
        return MARKER in text or any(special in text for special in self._special_texts)

    def _spell(self, text: str) -> list[int]:
        [spelled] = self._encode([text], as_text=True)
        if self._control_ids.intersection(spelled):  # Some vocabularies also hold them as ordinary entries.
            spelled = [token for tokens in self._encode(list(text), as_text=True) for token in tokens]
        return spelled

    def _spell_reply(self, text: str) -> list[int]:
        """The think tags are the only special tokens that an assistant writes itself."""
        tokens = []
        for piece in THINK_TAGS.split(text):
            tokens += self._encode([piece])[0] if THINK_TAGS.fullmatch(piece) else self._spell(piece)
        return tokens

    def _encode_guarded(self, problem: str, system: str | None, earlier: Sequence[Example]) -> list[int]:
        """The template's special tokens stay special, and those that the conversation spells become text."""
        spelled: list[list[int]] = []

        def hide(text: str, is_reply: bool = False) -> str:
            if not self._spells_special(text):
                return text
            spelled.append(self._spell_reply(text) if is_reply else self._spell(text))
            return f"{MARKER}{len(spelled) - 1}{MARKER}"

        hidden = [Example(problem=hide(turn.problem), solution=hide(turn.solution, is_reply=True)) for turn in earlier]
        pieces = self._render([hide(problem)], system and hide(system), hidden)[0].split(MARKER)
        tokens, *later_pieces = self._encode(pieces[::2])
        for number, piece in zip(pieces[1::2], later_pieces, strict=True):
            tokens += spelled[int(number)] + piece
        return tokens

    def _with_one_bos(self, tokens: list[int]) -> Tokens:
        if self._wants_bos:
            tokens = [self._bos, *tokens]
        while tokens[:2] == [self._bos, self._bos]:
            tokens = tokens[1:]
        return tuple(tokens)
