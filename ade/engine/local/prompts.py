"""From a problem's text to the tokens that the model reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import TemplateError

from ade.engine.local.models import LoadedModel
from ade.engine.local.network import Tokens
from ade.engine.local.thinking import THINK_OPEN
from ade.errors import JobFailed
from ade.records.recipe import Prompting

PLACEHOLDER = "{problem}"
# Stands in for a problem while the text around it is rendered. These are private-use characters.
MARKER = "\ue0ad\ue0de"


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    opens_thinking: bool = False


class Prompter:
    def __init__(self, model: LoadedModel, prompting: Prompting) -> None:
        self._model = model
        self._tokenizer = model.tokenizer
        self._prompting = prompting
        added = self._tokenizer.added_tokens_decoder
        special_ids = {*self._tokenizer.all_special_ids, *(number for number in added if added[number].special)}
        self._special_texts = self._tokenizer.convert_ids_to_tokens(sorted(special_ids))
        self._control_ids = special_ids - {self._tokenizer.unk_token_id}
        self._bos = self._tokenizer.bos_token_id
        self._wants_bos = self._bos is not None and self._tokenizer.encode("0")[:1] == [self._bos]

    def prompts(self, problems: Sequence[str]) -> list[Prompt]:
        if not problems:
            return []
        texts = self._render(problems)
        prompts = []
        for problem, text, tokens in zip(problems, texts, self._encode(texts), strict=True):
            if any(special in problem for special in self._special_texts):
                tokens = self._encode_guarded(problem)
            prompts.append(Prompt(self._with_one_bos(tokens), opens_thinking=text.rstrip().endswith(THINK_OPEN)))
        return prompts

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

    def _turn(self, problem: str) -> str:
        return self._prompting.template.replace(PLACEHOLDER, problem)

    def _render(self, problems: Sequence[str]) -> list[str]:
        return self._render_chats(problems) if self._tokenizer.chat_template else self._render_plain(problems)

    def _render_plain(self, problems: Sequence[str]) -> list[str]:
        parts = [self._prompting.system] if self._prompting.system else []
        for example in self._prompting.examples:
            turn = self._turn(example.problem)
            parts.append(turn + ("" if turn[-1:].isspace() else " ") + example.solution)
        return ["\n\n".join([*parts, self._turn(problem)]) for problem in problems]

    def _render_chats(self, problems: Sequence[str]) -> list[str]:
        system = self._prompting.system
        earlier = [] if system is None else [{"role": "system", "content": system}]
        for example in self._prompting.examples:
            earlier.append({"role": "user", "content": self._turn(example.problem)})
            earlier.append({"role": "assistant", "content": example.solution})
        chats = [[*earlier, {"role": "user", "content": self._turn(problem)}] for problem in problems]
        try:
            texts = self._tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        except TemplateError as error:
            raise JobFailed(
                "model",
                f"The chat template of {self._model.name!r} refuses the prompt: {error}. "
                "Leave out the system prompt or the examples, or use another model.",
            ) from error
        return [str(text) for text in texts]

    def _encode(self, texts: list[str], as_text: bool = False) -> list[list[int]]:
        if not texts:
            return []
        encoded = self._tokenizer(
            texts, add_special_tokens=False, split_special_tokens=as_text, return_attention_mask=False, verbose=False
        )
        return list(encoded["input_ids"])

    def _encode_guarded(self, problem: str) -> list[int]:
        """The template's special tokens stay special, and those that the problem spells become text."""
        [spelled] = self._encode([problem], as_text=True)
        if self._control_ids.intersection(spelled):  # Some vocabularies also hold them as ordinary entries.
            spelled = [token for tokens in self._encode(list(problem), as_text=True) for token in tokens]
        tokens, *later_pieces = self._encode(self._render([MARKER])[0].split(MARKER))
        for piece in later_pieces:
            tokens += spelled + piece
        return tokens

    def _with_one_bos(self, tokens: list[int]) -> Tokens:
        if self._wants_bos:
            tokens = [self._bos, *tokens]
        while tokens[:2] == [self._bos, self._bos]:
            tokens = tokens[1:]
        return tuple(tokens)
