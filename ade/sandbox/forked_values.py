"""Plain Python values as JSON, so that a tuple stays a tuple and no behaviour crosses with it.

`pack` runs beside untrusted code and proves nothing. The guarantee is `unpack`, which builds only built-in values.
"""

import sys
from collections import Counter, OrderedDict

COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
BUILT_IN_TYPES = (int, float, complex, str, bytes, dict, *COLLECTIONS.values())
STANDARD_EQUALITIES = tuple(kind.__eq__ for kind in (*BUILT_IN_TYPES, Counter, OrderedDict))
# JSON writes integers in decimal, which Python refuses past a few thousand digits.
LONGEST_DECIMAL_BITS = 64


class NotPlain(Exception):
    """The message names the value, as in "an object of type Node"."""


def pack(value: object) -> object:
    numpy = sys.modules.get("numpy")
    if numpy and type(value).__module__ == "numpy" and isinstance(value, (numpy.ndarray, numpy.generic)):
        value = value.tolist()
    if value is None:
        return None
    if not isinstance(value, BUILT_IN_TYPES):
        raise NotPlain(f"an object of type {type(value).__name__}")
    if type(value).__eq__ not in STANDARD_EQUALITIES:
        raise NotPlain(f"an object of type {type(value).__name__} with its own __eq__")
    match value:
        case int() if value.bit_length() > LONGEST_DECIMAL_BITS:
            return ["int", hex(value)]
        case complex():
            return ["complex", value.real, value.imag]
        case bytes():
            return ["bytes", value.hex()]
        case dict():
            return ["dict", [[pack(key), pack(item)] for key, item in value.items()]]
        case list() | tuple() | set() | frozenset():
            name = next(name for name, kind in COLLECTIONS.items() if isinstance(value, kind))
            return [name, [pack(item) for item in value]]
    return value


def unpack(packed: object) -> object:
    """Raises ValueError, TypeError or RecursionError on JSON that `pack` did not write."""
    match packed:
        case None | int() | float() | str():
            return packed
        case ["int", str(digits)]:
            return int(digits, 16)
        case ["complex", float(real), float(imaginary)]:
            return complex(real, imaginary)
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
        case ["dict", list(pairs)]:
            return {unpack(key): unpack(item) for key, item in pairs}
        case [str(name), list(items)] if name in COLLECTIONS:
            return COLLECTIONS[name](map(unpack, items))
    raise ValueError("not a packed value")
