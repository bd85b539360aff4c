"""Refusing soon a program so long that compiling it would take minutes."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

from quincunx.errors import ModelError, QuincunxError, traced_location

_SETTING = "QUINCUNX_MAX_OPERATIONS"
_USUAL_OPERATIONS = 20_000  # Some tens of seconds from the trace to machine code.
_OPERATIONS_PER_SITE = 4  # Or more.
_INSTRUCTIONS_PER_OPERATION = 10  # With the gradient. Plain arithmetic takes half as many.
_EQUATIONS_TO_ASK = 100


def most_operations() -> int:
    setting = os.environ.get(_SETTING) or str(_USUAL_OPERATIONS)
    if not setting.isdecimal():
        raise QuincunxError(f"{_SETTING} must be a whole number, but it is {setting!r}.")
    return int(setting)


def most_sites() -> int:
    return most_operations() // _OPERATIONS_PER_SITE


def most_instructions() -> int:
    return most_operations() * _INSTRUCTIONS_PER_OPERATION


def check_operations(equations: Sequence[Any]) -> None:
    """Of a jaxpr. The error is placed at the line that made the most of them."""
    if len(equations) > (most := most_operations()):
        sample = equations[:: max(len(equations) // _EQUATIONS_TO_ASK, 1)]
        lines = Counter(traced_location(x.source_info.traceback) for x in sample)
        refuse_as_too_long(
            f"{lines.most_common(1)[0][0] or 'unknown line'}: The model takes {len(equations):,} "
            f"operations, and the limit is {most:,}."
        )


def refuse_as_too_long(evidence: str) -> NoReturn:
    """`evidence` is a sentence that begins with the place."""
    raise ModelError(
        f"{evidence} A Python loop is unrolled, so the program grows with each step. Write it with "
        "qx.scan or qx.map, which compile one step, or on whole arrays, with a plate for sites. To "
        f"wait for it as it is, raise the environment variable {_SETTING} from "
        f"{most_operations()}."
    )
