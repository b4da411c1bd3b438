"""A user's own file: short messages with one of three labels, which the tiny code model learns in a few updates."""

import csv
import random

LABELS = {"sum": "a", "max": "b", "len": "x"}


def messages(count=150):
    dice, words = random.Random(0), list(LABELS)
    for number in range(count):
        word = words[0] if dice.random() < 0.5 else dice.choice(words)
        text = f"{dice.randrange(10**5)} {number} {word}"
        yield {"message": text, "team": LABELS[word], "channel": dice.choice(("mail", "chat"))}


def write_csv(path, rows):
    rows = list(rows)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
