"""Python values as JSON, so that a tuple stays a tuple and no behaviour crosses with it.

`pack` runs beside untrusted code and proves nothing. The guarantee is `unpack`, which builds only standard values.
Any other object stays where it is, and crosses as its number.
"""

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from decimal import Decimal
from fractions import Fraction

COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
BUILT_IN_TYPES = (int, float, complex, str, bytes, bytearray, range, Decimal, Fraction, dict, *COLLECTIONS.values())
STANDARD_EQUALITIES: tuple[object, ...] = tuple(kind.__eq__ for kind in (*BUILT_IN_TYPES, Counter, OrderedDict))
# JSON writes integers in decimal, which Python refuses past a few thousand digits.
LONGEST_DECIMAL_BITS = 64


class NotPlain(Exception):
    """The message names the value, as in "an object of type Node"."""


def pack(value: object, number_of: Callable[[object], int]) -> object:
    numpy = sys.modules.get("numpy")
    if numpy and type(value).__module__ == "numpy" and isinstance(value, (numpy.ndarray, numpy.generic)):
        value = value.tolist()
    if value is None:
        return None
    if not isinstance(value, BUILT_IN_TYPES):
        return ["object", number_of(value)]
    if type(value).__eq__ not in STANDARD_EQUALITIES:
        raise NotPlain(f"an object of type {type(value).__name__} with its own __eq__")
    match value:
        case int() if value.bit_length() > LONGEST_DECIMAL_BITS:
            return ["int", hex(value)]
        case complex():
            return ["complex", value.real, value.imag]
        case bytes() | bytearray():
            return ["bytes", value.hex()]
        case range():
            return ["range", value.start, value.stop, value.step]
        case Decimal():
            return ["decimal", str(value)]
        case Fraction():
            return ["fraction", hex(value.numerator), hex(value.denominator)]
        case dict():
            return ["dict", [[pack(key, number_of), pack(item, number_of)] for key, item in value.items()]]
        case Collection() if not isinstance(value, str):
            name = next(name for name, kind in COLLECTIONS.items() if isinstance(value, kind))
            return [name, [pack(item, number_of) for item in value]]
    return value


def unpack(packed: object, object_at: Callable[[int], object]) -> object:
    """Raises on JSON that `pack` did not write."""
    match packed:
        case None | int() | float() | str():
            return packed
        case ["object", int(number)]:
            return object_at(number)
        case ["int", str(digits)]:
            return int(digits, 16)
        case ["complex", float(real), float(imaginary)]:
            return complex(real, imaginary)
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
        case ["range", int(start), int(stop), int(step)]:
            return range(start, stop, step)
        case ["decimal", str(digits)]:
            return Decimal(digits)
        case ["fraction", str(top), str(bottom)]:
            return Fraction(int(top, 16), int(bottom, 16))
        case ["dict", list(pairs)]:
            return {unpack(key, object_at): unpack(item, object_at) for key, item in pairs}
        case [str(name), list(items)] if name in COLLECTIONS:
            return COLLECTIONS[name](unpack(item, object_at) for item in items)
    raise ValueError("not a packed value")
