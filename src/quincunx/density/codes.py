"""Checking what JAX did with the codes of categorical columns, which it takes for numbers.

They may index. The effects that they index must be laid out by the same categories.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from jax.extend.core import Literal

from quincunx.dataflow import ELEMENTWISE
from quincunx.density.data import Arguments
from quincunx.density.indices import line_of
from quincunx.errors import ModelError
from quincunx.model.site import Plate
from quincunx.recording import Recording
from quincunx.tables.coding import Coding, Labels, coding_behind

_Result = TypeVar("_Result")
Axes = tuple[Plate | None, ...]

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_ARITHMETIC = (ELEMENTWISE | {"dot_general", "reduce_sum", "cumsum"}) - _COMPARISONS
_ARITHMETIC -= {"add", "select_n", "convert_element_type", "copy", "stage", "clamp"}


class _Codes(NamedTuple):
    columns: tuple[Coding, ...]  # Several, if they are the indices of several axes.
    is_shifted: bool = False  # As JAX does to an index, in case it is negative.


class _Effects(NamedTuple):
    """An array that is laid out like a site's value."""

    site: str
    axes: Axes
    shape: tuple[int, ...]


class CategoriesDifferError(ModelError):
    def __init__(self, message: str, remedy: Mapping[str, Labels]) -> None:
        super().__init__(message)
        self.remedy = remedy  # Categories that would agree, for the columns that declare none.


def check_codes(recording: Recording, sites: Mapping[str, tuple[Any, Axes]] | None = None) -> None:
    """`sites` gives the variable that holds each site's value, and the plates along its axes."""
    if not any(map(coding_behind, recording.constants)):
        return
    effects = {
        variable: _Effects(name, axes, variable.aval.shape)
        for name, (variable, axes) in (sites or {}).items()
        if not isinstance(variable, Literal)
    }
    lookups: dict[tuple[_Effects, int], dict[Coding, None]] = {}
    _follow(recording.jaxpr, recording.constants, effects, lookups)
    for (indexed, axis), columns in lookups.items():
        plate = indexed.axes[axis]
        _check_agreement(indexed.site, plate, list(columns))
        if plate is None or plate.labels is None:
            for column in columns:
                _check_is_not_by_label(indexed.site, indexed.shape[axis], column)


def with_agreed_codes(arguments: Arguments, attempt: Callable[[Arguments], _Result]) -> _Result:
    """Run the `attempt`, and again if it shows that some columns need other categories."""
    for _ in range(8):
        try:
            result = attempt(arguments)
        except CategoriesDifferError as error:
            if not (remedy := _settled(arguments) or error.remedy):
                raise
        else:
            if not (remedy := _settled(arguments)):
                arguments.check_group_tables()
                return result
        arguments.recode(remedy)
    return attempt(arguments)


def _settled(arguments: Arguments) -> dict[str, Labels]:
    """Columns that labelled a plate row by row, and then turned out to be groups."""
    return {x.origin.path: x.labels for x in arguments.codings() if x.names_rows and x.is_used}


def _follow(
    jaxpr: Any,
    constants: Sequence[Any],
    known: dict[Any, Any],
    lookups: dict[tuple[_Effects, int], dict[Coding, None]],
    caller: Any = None,
) -> list[Any]:
    """`known` holds the `_Codes` or `_Effects` of variables. Returns those of the results."""
    for variable, coding in zip(jaxpr.constvars, map(coding_behind, constants)):
        if coding is not None:
            coding.is_used, known[variable] = True, _Codes((coding,))

    def read(atom: Any) -> Any:
        return None if isinstance(atom, Literal) else known.get(atom)

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(read, equation.invars))
        results: Sequence[Any]
        if bodies := list(_bodies(equation)):
            for body in bodies:
                pairs = zip(body.jaxpr.invars[::-1], equation.invars[::-1], inputs[::-1])
                given = {
                    inner: x
                    for inner, outer, x in pairs
                    if isinstance(x, _Codes) or inner.aval.shape == outer.aval.shape
                }
                place = caller or (equation if name == "jit" else None)
                results = _follow(body.jaxpr, body.consts, given, lookups, place)
        else:
            for axis, column in _indexed_axes(equation, inputs):
                lookups.setdefault((inputs[0], axis), {})[column] = None
            result = _codes_after(equation, inputs, caller) or _effects_after(equation, inputs)
            results = [result] * len(equation.outvars)
        for variable, result in zip(equation.outvars, results):
            is_reshaped = isinstance(result, _Effects) and len(result.axes) != variable.aval.ndim
            if result is not None and not is_reshaped:
                known.setdefault(variable, result)
    return list(map(read, jaxpr.outvars))


def _bodies(equation: Any) -> Iterator[Any]:
    for key in ("jaxpr", "call_jaxpr", "body_jaxpr"):
        if hasattr(equation.params.get(key), "consts"):
            yield equation.params[key]
    yield from equation.params.get("branches", ())


def _indexed_axes(equation: Any, inputs: list[Any]) -> Iterator[tuple[int, Coding]]:
    name = equation.primitive.name
    if name not in ("gather", "dynamic_slice") or not isinstance(inputs[0], _Effects):
        return
    if name == "dynamic_slice":
        yield from ((k, x.columns[0]) for k, x in enumerate(inputs[1:]) if isinstance(x, _Codes))
    elif isinstance(inputs[1], _Codes):
        axes = equation.params["dimension_numbers"].start_index_map
        yield from zip(axes, inputs[1].columns) if len(axes) == len(inputs[1].columns) else ()


def _codes_after(equation: Any, inputs: list[Any], caller: Any) -> _Codes | None:
    name = equation.primitive.name
    codes = [x for x in inputs if isinstance(x, _Codes)]
    if name == "select_n":
        codes = [x for x in codes if not x.is_shifted] or codes
    if not codes:
        return None
    is_float = name == "convert_element_type" and equation.outvars[0].aval.dtype.kind == "f"
    if name in _ARITHMETIC or is_float or any(x.is_shifted for x in codes):
        for column in (c for x in codes for c in x.columns if not c.is_plain):
            raise ModelError(f"{line_of(caller or equation)}: {column.refusal()}")
    if name.startswith(("gather", "dynamic_", "scatter")):
        return inputs[0] if isinstance(inputs[0], _Codes) else None
    if name in _COMPARISONS:
        return None
    if name == "concatenate":
        return _Codes(tuple(column for x in codes for column in x.columns))
    return _Codes(codes[0].columns, is_shifted=name == "add")


def _effects_after(equation: Any, inputs: list[Any]) -> _Effects | None:
    if equation.primitive.name not in ELEMENTWISE:
        return None
    shape = equation.outvars[0].aval.shape
    alike = [
        x
        for x, atom in zip(inputs, equation.invars)
        if isinstance(x, _Effects) and atom.aval.shape == shape
    ]
    return max(alike, key=lambda x: any(x.axes), default=None)


def _check_is_not_by_label(site: str, size: int, column: Coding) -> None:
    """Effects that have room for every label, and not one for each category, may be meant so."""
    if size == len(column.labels) or column.is_plain:
        return
    if all(isinstance(x, int) and 0 <= x < size for x in column.labels):
        raise ModelError(
            f"{column.origin.subject} has {len(column.labels)} categories but indexes the {size} "
            f"effects of site {site!r}, so it could mean its codes or its values. Index by its "
            ".codes or by its .astype(int)."
        )


def _check_agreement(site: str, plate: Plate | None, columns: list[Coding]) -> None:
    """Labels with nothing in common are taken to be other names for the same groups."""
    layouts = [(x.origin.subject, x.labels) for x in columns]
    if plate is not None and plate.labels is not None:
        layouts.insert(0, (f"plate {plate.name!r}", plate.labels))
    first, expected = layouts[0]
    for other, labels in layouts[1:]:
        clashes = [pair for pair in zip(expected, labels) if pair[0] != pair[1]]
        if clashes and not set(expected).isdisjoint(labels):
            shared = tuple(dict.fromkeys(label for _, own in layouts for label in own))
            free = [x for x in columns if x.labels != shared and not x.is_declared]
            raise CategoriesDifferError(
                f"{other} indexes the effects of site {site!r}, but has the category "
                f"{clashes[0][1]!r} where {first} has {clashes[0][0]!r}. Give the two the same "
                "categories in the same order.",
                {x.origin.path: shared for x in free},
            )
