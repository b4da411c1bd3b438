"""What crosses the pipe: one JSON array on each line, whose first item says what the line is.

To the child:   ["load", source]   ["call", name, [arguments, ...], [callback positions, ...]]   ["answer", value]
To the parent:  ["ready"]   ["result", value]   ["error", reason]   ["fatal", reason]
                ["callback", position, arguments, keywords]

One "call" is answered by a "result" for each list of arguments, up to the first "error" or "fatal".
"""

import json
import signal

FILENAME = "strategy.py"
MAX_REPLY_MB = 16
MAX_REPLY_BYTES = MAX_REPLY_MB << 20
# Makes the child print its stack and end, even from inside a C function.
STACK_SIGNAL = signal.SIGUSR1
VALUE = "value"
"""In the reply to a call on tensors, the name of what the function returned."""

_encoder = json.JSONEncoder(separators=(",", ":"))


class Unsendable(Exception):
    """A value cannot cross the pipe. The message completes "returned ..."."""


def encode(*message: object) -> bytes:
    """NaN and the infinities cross as they are, so that the caller can name them."""
    return _encoder.encode(message).encode() + b"\n"
