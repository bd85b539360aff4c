"""A Python loop that unrolls too far is refused, and one that does not is compiled correctly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import binary
from quincunx.compiler.loops import emit


def recurrence(x, steps):
    for _ in range(steps):
        x = jnp.tanh(x) + 0.25 * x
    return x


LINE = recurrence.__code__.co_firstlineno + 2


def unrolled(steps):
    qx.factor("end", -(recurrence(qx.sample("x", dist.Normal(0.0, 1.0)), steps) ** 2))


def test_too_many_operations_are_refused_at_the_loops_line_before_compiling(monkeypatch):
    monkeypatch.setattr(binary, "lower", None)
    message = rf"test_long_programs.py:{LINE}: The model takes 21,0\d\d operations.*20,000.*qx.scan"
    with pytest.raises(qx.ModelError, match=message):
        qx.mcmc(unrolled, {"steps": 7000})


def test_a_loop_of_sites_is_refused_before_it_ends(monkeypatch):
    def endless():
        step = 0
        while True:
            qx.sample(f"x{(step := step + 1)}", dist.Normal(0.0, 1.0))

    monkeypatch.setenv("QUINCUNX_MAX_OPERATIONS", "200")
    with pytest.raises(qx.ModelError, match=r"site 'x51'.*past 50 sites.*qx.scan"):
        qx.mcmc(endless)


def test_any_long_code_is_refused_until_the_limit_is_raised(monkeypatch):
    def function(x):
        return qx.scan(lambda x, _: (recurrence(x, 30), None), x, length=3)[0]

    monkeypatch.setenv("QUINCUNX_MAX_OPERATIONS", "50")
    with pytest.raises(qx.ModelError, match=r"test_long_programs.py.*500 instructions.*qx.scan"):
        qx.jit(function)(0.5)
    monkeypatch.setenv("QUINCUNX_MAX_OPERATIONS", "1000")
    assert qx.jit(function)(0.5) == pytest.approx(recurrence(0.5, 90))


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("QUINCUNX_MAX_OPERATIONS", "many")
    with pytest.raises(qx.QuincunxError, match="must be a whole number, but it is 'many'"):
        qx.mcmc(unrolled, {"steps": 1})


def test_blocks_that_are_cut_short_compute_the_same(monkeypatch):
    def function(x):
        rows = jax.lax.scan(lambda y, _: (recurrence(y, 2), y), x, length=5)[1]
        return jnp.concatenate([jax.scipy.special.erfc(row) for row in rows]).sum()

    texts, assemble = [], binary.assemble
    monkeypatch.setattr(binary, "assemble", lambda x, to: texts.append(x) or assemble(x, to))
    monkeypatch.setattr(emit, "_LONG_FUNCTION", 0)
    monkeypatch.setattr(emit, "_LONG_BLOCK", 7)
    x = np.linspace(-1, 1, 19)
    np.testing.assert_allclose(qx.jit(jax.grad(function))(x), jax.grad(function)(x), rtol=1e-12)
    assert texts[0].count("callbr") > 20
