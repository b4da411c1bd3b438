"""How close two texts are in meaning, by a small sentence-embedding model on the CPU."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ade.hub import model_folder

BATCH = 32
MAX_TOKENS = 256


class EmbedderUnavailable(Exception):
    """The model is not on this machine and cannot be fetched, or it does not load."""


class Embedder:
    def __init__(self, model: str) -> None:
        try:
            folder = model_folder(model)
            from transformers import AutoModel, AutoTokenizer
            from transformers.utils import logging

            logging.disable_progress_bar()
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = AutoModel.from_pretrained(folder, use_safetensors=True).eval()
        except Exception as error:  # The hub, its HTTP client and the loaders share no base class.
            raise EmbedderUnavailable(type(error).__name__) from error

    def closeness(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The cosine of each pair."""
        texts = sorted({text for pair in pairs for text in pair}, key=lambda text: (len(text), text))
        vectors: dict[str, NDArray[np.float32]] = {}
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            vectors.update(zip(batch, self._embed(batch), strict=True))
        return [float(vectors[ours] @ vectors[theirs]) for ours, theirs in pairs]

    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        import torch

        encodable = [text.encode(errors="replace").decode() for text in texts]
        batch = self._tokenizer(encodable, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        with torch.inference_mode():
            summed = (self._model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(-1)).sum(1)
        return np.asarray(torch.nn.functional.normalize(summed.float(), dim=-1).numpy())
