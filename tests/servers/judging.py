"""A scripted model's side of the Judge's requests."""

import json


def items_of(seen):
    return json.loads(seen.request.messages[0].text)


def scoring(score):
    """A callback that gives each dimension of each item `score(response)`."""

    def respond(seen):
        if seen.is_check:
            return "OK"
        dimensions = seen.request.json_schema["$defs"]["item"]["properties"]["scores"]["properties"]
        return json.dumps(
            {
                number: {"note": "", "scores": dict.fromkeys(dimensions, score(item["response"]))}
                for number, item in items_of(seen).items()
            }
        )

    return respond
