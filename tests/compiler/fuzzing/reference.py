"""What JAX computes, with XLA kept from taking liberties with NaN and the signs of zeros."""

import jax
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from quincunx.compiler.jaxpr.rewriting import replaced, rewritten

OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",  # That library's extremes overlook NaN.
    "xla_disable_hlo_passes": "algsimp",  # It takes NaN times a false mask for zero.
}
if jax.__version_info__ < (0, 11):
    OPTIONS["xla_cpu_use_fusion_emitters"] = False  # The older ones take a quarter of the time.


def on_xla(traced, inputs):
    """A function from the inputs to the leaves of the results."""
    closed = traced.lojax.jaxpr
    if (simpler := rewritten(closed, _simplified)) is not closed:
        traced = jax.jit(jaxpr_as_fun(simpler)).trace(*inputs)
    run = traced.lower().compile(OPTIONS)
    return lambda *inputs: list(map(np.asarray, jax.tree.leaves(run(*inputs))))


def step_by_step(traced, inputs):
    """The leaves of the results, with each operation compiled alone."""
    with jax.disable_jit():
        return list(map(np.asarray, jaxpr_as_fun(traced.lojax.jaxpr)(*map(jax.device_put, inputs))))


def sensitivities(function, inputs):
    """How far each result moves, in its epsilons, when the float inputs move by one last place."""
    numbers, results = np.random.default_rng(0), function(*inputs)

    def nudged(x):
        if x.dtype.kind != "f":
            return x
        moved = np.nextafter(x, numbers.choice([-np.inf, np.inf], x.shape).astype(x.dtype))
        return np.where(np.isfinite(x), moved, x)

    def distance(x, *others):
        is_finite = np.isfinite([x, *others]).all(0)
        moves = [abs(y[is_finite] - x[is_finite]) for y in others]
        return float(np.max(moves, initial=0) / np.finfo(x.dtype).eps)

    return list(map(distance, results, *(function(*map(nudged, inputs)) for _ in range(4))))


def _simplified(equation):
    """XLA can compile these only once its algebraic simplifier has done the same."""
    if equation.primitive.name == "dot_general" and not all(x.aval.size for x in equation.invars):
        result = equation.outvars[0].aval
        return replaced(equation, lambda *_: [lax.full(result.shape, 0, result.dtype)])
    return _without_negative_padding(equation)


def _without_negative_padding(equation):
    config = equation.params.get("padding_config", ())
    if not any(min(before, after) < 0 for before, after, _ in config):
        return equation

    def pad_and_cut(x, fill):
        padded = lax.pad(x, fill, [tuple(max(n, 0) for n in sides) for sides in config])
        starts = [max(-before, 0) for before, _, _ in config]
        return [lax.slice(padded, starts, np.add(starts, equation.outvars[0].aval.shape).tolist())]

    return replaced(equation, pad_and_cut)
