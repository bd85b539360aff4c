"""Where in the user's data an array came from."""

from typing import Any, NamedTuple


class Origin(NamedTuple):
    path: str  # A parameter's name, then any keys, joined by dots. Empty if it is not in the data.
    index: Any = None  # The labels of its rows, if pandas gave it any.

    @property
    def subject(self) -> str:
        return f"column {self.path!r}" if self.path else "the column"

    def cell(self, position: tuple[int, ...]) -> str:
        """Led by a space. Rows count from 0."""
        if len(position) != 1:
            return f" in row {position[0]}, at {list(position)}" if position else ""
        (row,) = position
        label = row if self.index is None else self.index[row : row + 1].to_list()[0]
        return f" in row {row}" + ("" if label == row else f" (index label {label!r})")
