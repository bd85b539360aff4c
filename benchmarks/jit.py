"""Time `qx.jit` beside `jax.jit` on NumPy arguments: `python -m benchmarks.jit [NAME ...]`."""

import os
import sys
import tempfile
from collections.abc import Callable
from time import perf_counter
from timeit import Timer

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import quincunx as qx

_generator = np.random.default_rng(0)


def _normal(*shape):
    return _generator.normal(size=shape)


def _logistic_loss(beta, X):
    return jnp.logaddexp(0.0, X @ beta).sum()


def _group_loss(effects, groups, y):
    return jnp.sum((y - effects[groups]) ** 2)


def _volatility_loss(persistence, shocks):
    _, levels = lax.scan(lambda level, shock: (persistence * level + shock, level), 0.0, shocks)
    return jnp.sum(levels + jnp.exp(-levels))


def _filter_loss(gain, shocks):
    def step(state, shock):
        return jnp.tanh(gain * state + shock), state**2

    return lax.scan(step, 0.0, shocks)[1].sum()


def _process_loss(length, x):
    kernel = jnp.exp(-jnp.abs(x[:, None] - x) / length) + jnp.eye(len(x))
    return jnp.log(jnp.diag(jnp.linalg.cholesky(kernel))).sum()


def _side(size):
    return round(size**0.5)


# Each gives a function, and its arguments for about so many elements.
CASES = {
    "elementwise": (lambda x: jnp.log1p(jnp.exp(x)) * jnp.sin(x), lambda n: [_normal(n)]),
    "softmax": (jax.nn.softmax, lambda n: [_normal(n // 10, 10)]),
    "cumsum": (jnp.cumsum, lambda n: [_normal(n)]),
    "sort": (jnp.sort, lambda n: [_normal(n)]),
    "normal draws": (
        lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
        lambda n: [_normal(n)],
    ),
    "matrix product": (jnp.matmul, lambda n: list(_normal(2, _side(n), _side(n)))),
    "narrow regression gradient": (
        jax.value_and_grad(_logistic_loss),
        lambda n: [_normal(10), _normal(n // 10, 10)],
    ),
    "wide regression gradient": (
        jax.value_and_grad(_logistic_loss),
        lambda n: [_normal(_side(n)), _normal(_side(n), _side(n))],
    ),
    "gather gradient": (
        jax.value_and_grad(_group_loss),
        lambda n: [_normal(n // 10), _generator.integers(n // 10, size=n), _normal(n)],
    ),
    "linear scan gradient": (jax.value_and_grad(_volatility_loss), lambda n: [0.9, _normal(n)]),
    "non-linear scan gradient": (jax.value_and_grad(_filter_loss), lambda n: [0.9, _normal(n)]),
    "Cholesky gradient": (jax.value_and_grad(_process_loss), lambda n: [0.9, _normal(_side(n))]),
}
SIZES = (100, 10_000, 1_000_000)


def main() -> None:
    print("Time of jax.jit / time of qx.jit, and in brackets qx.jit's microseconds.\n")
    print(f"| Function | {' | '.join(f'{size:,}' for size in SIZES)} | First call |")
    print(f"| --- |{' ---: |' * (len(SIZES) + 1)}")
    for name in sys.argv[1:] or CASES:
        cells, first_calls = [], np.zeros(2)
        for size in SIZES:
            function, make_arguments = CASES[name]
            (our_first, ours), (their_first, theirs) = _compare(function, make_arguments(size))
            cells.append(f"{theirs / ours:.1f} ({ours * 1e6:,.0f})")
            first_calls += our_first, their_first
        print(f"| {name} | {' | '.join(cells)} | {first_calls[1] / first_calls[0]:.1f} |")


def _compare(function: Callable, arguments: list) -> list[tuple[float, float]]:
    ours, theirs = qx.jit(function, backend="native"), jax.jit(function)
    on_device = jax.device_put(arguments)  # JAX is spared the copy.
    # Neither should pay for tracing what the other then finds in JAX's caches.
    jax.make_jaxpr(lambda *args: function(*args))(*arguments)
    calls = (lambda: ours(*arguments), lambda: jax.block_until_ready(theirs(*on_device)))
    times = [_first_and_later(call) for call in calls]
    for mine, other in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-8, atol=1e-8)
    return times


def _first_and_later(call: Callable[[], object]) -> tuple[float, float]:
    start = perf_counter()
    call()
    first = perf_counter() - start
    timer = Timer(call)
    number = max(1, int(0.02 / timer.timeit(1)))
    return first, min(timer.repeat(7, number)) / number


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache, jax.enable_x64(True):
        os.environ["QUINCUNX_CACHE_DIR"] = empty_cache
        main()
