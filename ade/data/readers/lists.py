"""A list in a cell. A CSV file holds one as text, in JSON or as Python prints it."""

import ast
import json
import warnings
from contextlib import suppress


def list_in(cell: object) -> list[object] | None:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                with warnings.catch_warnings(action="ignore"):
                    found = read(cell.strip())
                return found if isinstance(found, list) else None
    return cell if isinstance(cell, list) else None
