"""A jaxpr with complex values inside it, evaluated in real arithmetic to be traced again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from quincunx.compiler.jaxpr.fourier import fft
from quincunx.compiler.jaxpr.operands import (
    CALLS,
    called_jaxpr,
    opened,
    scan_operands,
    while_operands,
)
from quincunx.compiler.jaxpr.pairs import Pair, as_pair
from quincunx.compiler.jaxpr.types import UnsupportedError

# Primitives that treat the real and the imaginary parts alike and apart.
_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "select_n"),
    *("copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split", "unstack"),
    *("concatenate", "stack", "tile", "pad", "dynamic_slice", "dynamic_update_slice"),
    *("gather", "scatter", "scatter-add", "scatter-sub", "iota", "empty", "empty2"),
}
_BILINEAR = {"mul", "dot_general", "conv_general_dilated"}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "complex": lambda x, y: Pair(*jnp.broadcast_arrays(x.real, y.real)),
    "conj": Pair.conjugate,
    "abs": Pair.magnitude,
    "div": lambda z, w: z.times(w.reciprocal()),
    "square": lambda z: z.times(z),
    "sqrt": Pair.sqrt,
    "pow": Pair.power,
    "exp": Pair.exp,
    "log": Pair.log,
    "sin": Pair.sin,
    "cos": Pair.cos,
    "eq": Pair.equals,
    "ne": lambda z, w: ~z.equals(w),
}
COMPLEX_ONLY = {"fft", "real", "imag", "complex", "conj"}


def has_complex_values(equation: Any) -> bool:
    return any(map(_is_complex, (*equation.invars, *equation.outvars)))


def in_real_arithmetic(jaxpr: Any, constants: Sequence[Any], *args: Any) -> list[Any]:
    """Complex arguments and results are `Pair`s."""
    values = {x: _constant(value, x) for x, value in zip(jaxpr.constvars, constants)}
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atom: Any) -> Any:
        return _constant(atom.val, atom) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if has_complex_values(equation):
            results = _complex_equation(equation, operands)
        else:
            results = _bind(equation, operands, equation.params)
        is_several = equation.primitive.multiple_results
        values.update(zip(equation.outvars, results if is_several else [results], strict=True))
    return list(map(read, jaxpr.outvars))


def _complex_equation(equation: Any, args: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in CALLS:
        return _call(called_jaxpr(params), *args)
    if name in _LINEAR:
        real, imag = (_on_part(equation, args, part) for part in Pair._fields)
        if name == "iota":
            imag = jnp.zeros_like(imag)
        is_several = equation.primitive.multiple_results
        return list(map(Pair, real, imag)) if is_several else Pair(real, imag)
    match name:
        case "scan":
            return _scan(args, params)
        case "while":
            return _while(args, params)
        case "cond":
            return lax.switch(args[0], [partial(_call, x) for x in params["branches"]], *args[1:])
    pairs = [x if isinstance(x, Pair) else Pair(x, jnp.zeros_like(x)) for x in args]
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*pairs)
    if name in _BILINEAR:
        real_params = _for_part(params, "real")
        return pairs[0].times(pairs[1], lambda *parts: _bind(equation, parts, real_params))
    match name:
        case "convert_element_type":
            converted = pairs[0].map(lambda x: jnp.asarray(x, _part_type(params["new_dtype"])))
            return converted if _is_complex(equation.outvars[0]) else converted.real
        case "integer_pow":
            return pairs[0].to_the(params["y"])
        case "fft":
            return fft(pairs[0], **params)
    raise UnsupportedError("on complex numbers", name)


def _on_part(equation: Any, args: list[Any], part: str) -> Any:
    operands = [getattr(x, part) if isinstance(x, Pair) else x for x in args]
    return _bind(equation, operands, _for_part(equation.params, part))


def _for_part(params: dict[str, Any], part: str) -> dict[str, Any]:
    """With no complex type, nor a complex value to fill with."""

    def convert(value: Any) -> Any:
        if isinstance(value, complex | np.complexfloating):
            return float(getattr(value, part))
        return _part_type(value) if isinstance(value, np.dtype) else value

    return {name: convert(value) for name, value in params.items()}


def _scan(args: list[Any], params: dict[str, Any]) -> list[Any]:
    constants, carries, inputs = scan_operands(params, args)

    def step(carried: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _call(params["jaxpr"], *constants, *carried, *rows)
        return results[: len(carries)], results[len(carries) :]

    last, stacked = lax.scan(step, carries, inputs, params["length"], params["reverse"])
    return [*last, *stacked]


def _while(args: list[Any], params: dict[str, Any]) -> list[Any]:
    for_test, for_body, carries = while_operands(params, args)
    if params["cond_jaxpr"].out_avals[0].shape:
        raise UnsupportedError("on a batch of complex numbers", "while")
    results: list[Any] = lax.while_loop(
        lambda carried: _call(params["cond_jaxpr"], *for_test, *carried)[0],
        lambda carried: _call(params["body_jaxpr"], *for_body, *carried),
        carries,
    )
    return results


def _call(closed: Any, *args: Any) -> list[Any]:
    return in_real_arithmetic(*opened(closed), *args)


def _bind(equation: Any, args: Sequence[Any], params: dict[str, Any]) -> Any:
    primitive = equation.primitive
    return primitive.bind(*args, **primitive.get_bind_params(params))


def _constant(value: Any, atom: Any) -> Any:
    return as_pair(value, _part_type(atom.aval.dtype)) if _is_complex(atom) else value


def _is_complex(atom: Any) -> bool:
    return getattr(getattr(atom.aval, "dtype", None), "kind", None) == "c"


def _part_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype
