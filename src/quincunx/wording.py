"""Parts of error messages."""

import difflib
from collections.abc import Iterable


def suggestion(name: object, candidates: Iterable[str]) -> str:
    """A sentence, led by a space, that offers the nearest candidate; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
