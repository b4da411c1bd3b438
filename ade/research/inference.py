"""What a model folder says about how to prompt it and sample from it, apart from how the files are laid out."""

import json
from collections.abc import Callable

from pydantic import JsonValue

from ade.hub import model_folder
from ade.records.base import digest_of_json
from ade.records.llm import JsonObject
from ade.records.research.events import Inference

# Stored Runs hold digests over these two lists, so a new key needs a new field of `Inference`.
NEUTRAL_DECODING: JsonObject = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 50,
    "min_p": None,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "min_new_tokens": None,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "sequence_bias": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}
SHAPE = (
    "model_type",
    "num_hidden_layers",
    "n_layer",
    "hidden_size",
    "n_embd",
    "intermediate_size",
    "num_attention_heads",
    "num_experts",
    "vocab_size",
    "auto_map",
)
NO_PREFERENCES = digest_of_json({})
"""The decoding of a checkpoint that sets none, as those that the engines save."""
UNKNOWN = ""
"""For a base model whose tokenizer is in a form that is not read here."""


def inference_of(model: str) -> Inference:
    """`model` is a folder or a Hugging Face id."""
    read = _reader(model)

    def document(name: str) -> JsonObject:
        try:
            value = json.loads(read(name) or "{}")
        except ValueError:
            return {"unreadable": True}
        return value if isinstance(value, dict) else {"unreadable": True}

    generation, config, tokenizer = map(document, ("generation_config.json", "config.json", "tokenizer.json"))
    decoding = {
        key: generation[key] for key, usual in NEUTRAL_DECODING.items() if generation.get(key) not in (usual, None)
    }
    template = read("chat_template.jinja") or document("tokenizer_config.json").get("chat_template")
    return Inference(
        decoding=digest_of_json(decoding),
        prompt=digest_of_json([template, *_spelling(tokenizer)]) if tokenizer else UNKNOWN,
        architecture=digest_of_json({key: config.get(key) for key in SHAPE}),
    )


def _spelling(tokenizer: JsonObject) -> list[JsonValue]:
    model = tokenizer.get("model")
    if not isinstance(model, dict):
        return []
    merges = model.get("merges")
    pairs = [each.split(" ") if isinstance(each, str) else each for each in merges] if isinstance(merges, list) else []
    return [model.get("vocab"), json.dumps(pairs)]


def _reader(model: str) -> Callable[[str], str | None]:
    folder = model_folder(model, weights=False)

    def read(name: str) -> str | None:
        path = folder / name
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None

    return read
