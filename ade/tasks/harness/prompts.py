"""The sentences that the built-in researcher can put in a system prompt. The tiny model was pretrained to heed them."""

NO_GUESSING = "Use the tools for every step, and do not guess."
NO_REPEATS = "Never make the same call twice."
