"""Writes docs/reference.md from the docstrings: `python tools/write_reference.py`.

A name is public if it is in the `__all__` of `quincunx`, or of a module that is public.
"""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import quincunx as qx
from quincunx.distributions import constraints

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# API reference

`python tools/write_reference.py` builds this page from the docstrings. `qx` is `quincunx`. Every
distribution also takes [`validate_args`](validation.md#values-outside-the-support). The
[other pages](README.md) have the details and examples."""

# These lack an underscore only because other parts of the package use them.
INTERNAL = {
    "qx.LeastSquares": "inverting linearised",
    "qx.LogDensity": "compiled",
    "qx.distributions.Distribution": "family observable validated",
    "qx.distributions.constraints": """
        CorrCholesky CorrMatrix ExtendedInterval GreaterThan Independent IntegerInterval Interval
        LessThan LowerCholesky OrderedVector PositiveDefinite Real Seating Simplex SoftplusPositive
        TransformedReal ZeroSum between bounds extended_real interior is_constant is_unconstrained
        widen without_independence""",
    "qx.distributions.constraints.Constraint": "guard has_volume",
    "qx.distributions.transforms.Transform": """
        forward_bound forward_variance inverse_bound name steps with_parameters""",
    "qx.handlers.*": "finish hides process",
}
# The other classes in `qx` itself are results and exceptions, which users do not construct.
CONSTRUCTED = {"qx.LeastSquares", "qx.plate"}


def is_listed(owner, name):
    patterns = owner, f"{owner.rpartition('.')[0]}.*"
    return name[0] != "_" and not any(name in INTERNAL.get(x, "").split() for x in patterns)


def modules(path="qx", module=qx):
    """Each public module's path, itself, and its other public names with their values."""
    names = sorted((x for x in module.__all__ if is_listed(path, x)), key=str.lower)
    values = {name: getattr(module, name) for name in names}
    yield path, module, {name: x for name, x in values.items() if not inspect.ismodule(x)}
    for name, value in values.items():
        if inspect.ismodule(value):
            yield from modules(f"{path}.{name}", value)


def members(path, value, siblings):
    """A class's methods and properties, unless it has them from a class that is listed too."""
    if not inspect.isclass(value) or any(base in siblings for base in value.__mro__[1:]):
        return {}
    return {
        name: member
        for name, member in vars(value).items()
        if is_listed(path, name)
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
    }


def docstring(value):
    """Its own: not one that is inherited, nor the signature that a dataclass has by default."""
    if isinstance(value, constraints.Constraint):
        return f"A value must be {value.describe()}."
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def undocumented():
    for path, module, values in modules():
        found = {path: module}
        for name, value in values.items():
            found[where := f"{path}.{name}"] = value
            found |= {f"{where}.{k}": x for k, x in members(where, value, values.values()).items()}
        yield from (name for name, value in found.items() if not docstring(value))


class Elided:
    def __repr__(self):
        return "..."


def shown(default):
    """Only plain values: another's text may hold an address."""
    is_plain = isinstance(default, None | int | float | str | tuple)
    return default if is_plain or default is inspect.Parameter.empty else Elided()


def call(name, value):
    """How it is called, without the annotations, whose text differs between Python's versions."""
    if (
        not callable(value)
        or inspect.isabstract(value)
        or isinstance(value, constraints.Constraint)
    ):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "validate_args") and parameter.name[0] != "_"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def markdown(value):
    """Turns the arguments under `Args:` into a list."""
    text, _, arguments = docstring(value).partition("\nArgs:\n")
    bullets = re.sub(r"(?m)^ {4}([*\w]+):", r"- `\1`:", arguments).replace("\n" + 8 * " ", "\n  ")
    return f"{text}\n{bullets}".strip()


def item(name, value):
    return f"- `{call(name, value)}`: {textwrap.indent(markdown(value), '  ').lstrip()}"


def section(path, value, methods):
    yield f"### `{path}`"
    if not inspect.isclass(value) or path in CONSTRUCTED:
        yield f"```text\n{textwrap.fill(call(path, value), 96, subsequent_indent='    ')}\n```"
    yield markdown(value)
    yield "\n".join(methods)


def page():
    parts = [HEAD]
    for path, module, values in modules():
        parts += [f"## `{path}`", docstring(module)]
        items = []
        for name, value in values.items():
            where = f"{path}.{name}"
            methods = [item(*x) for x in members(where, value, values.values()).items()]
            if module is qx:
                parts += section(where, value, methods)
            else:
                items += [item(name, value), *(textwrap.indent(x, "  ") for x in methods)]
        parts.append("\n".join(items))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
