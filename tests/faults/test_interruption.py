"""Ctrl-C ends a loop that would not end, and everything works afterwards."""

import faulthandler
import os
import signal
import threading
from contextlib import contextmanager
from queue import SimpleQueue

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import interruption
from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.loops.team import SHARE
from quincunx.compiler.native import compile_function
from quincunx.mcmc import threads


@contextmanager
def signalled(error=KeyboardInterrupt, number=signal.SIGINT):
    """Sends the signal once any thread's machine code has polled, so it is then in its loop."""
    # An Event would not do: a signal that lands in its `set` can leave it locked.
    polls, must_stop = SimpleQueue(), interruption.Watch.must_stop

    def send():
        polls.get(timeout=120)
        os.kill(os.getpid(), number)

    def handle(*_):
        raise error

    def noted(watch):
        if watch.is_abandoned or watch is main:  # Not the question that a new thread starts with.
            polls.put(None)
        return must_stop(watch)

    main, usual = interruption.thread.watch, signal.signal(number, handle)
    (sender := threading.Thread(target=send, daemon=True)).start()
    faulthandler.dump_traceback_later(300, exit=True)  # Nothing else would end a failing test.
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
            patch.setattr(interruption.Watch, "must_stop", noted)
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.signal(number, usual)
    sender.join()


def halvings(x):
    """Endless for infinity."""
    return lax.while_loop(lambda at: at[0] > 1, lambda at: (at[0] / 2, at[1] + 1), (x, 0))[1]


def nested(x):
    def step(x):
        return x / 2 + 0.0 * lax.fori_loop(0, 1000, lambda _, y: jnp.cos(y), jnp.tanh(x))

    return qx.while_loop(lambda x: x > 1, step, x)


@pytest.mark.parametrize(
    ("function", "endless", "finite", "expected"),
    [
        (halvings, np.inf, 8.0, 3),
        (nested, np.inf, 8.0, 1.0),
        (jax.vmap(halvings), np.array([2, np.inf, 4]), np.array([2.0, 8, 4]), [1, 3, 2]),
        (lambda x: lax.map(halvings, x).sum(), np.full(1000, np.inf), np.full(1000, 4.0), 2000),
    ],
    ids=["plain", "around a scan", "under vmap", "in every step of a scan"],
)
def test_an_endless_loop(function, endless, finite, expected):
    compiled = qx.jit(function, backend="native")
    with signalled():
        compiled(endless)
    np.testing.assert_array_equal(compiled(finite), expected)


def test_any_handler_can_end_a_scan_that_would_take_years():
    with signalled(TimeoutError, signal.SIGUSR1):
        qx.scan(lambda x, _: (jnp.cos(x), None), 1.0, length=10**16)


def test_a_short_scan_does_not_poll():
    def iterate(x):
        return lax.fori_loop(0, 10_000, lambda _, y: jnp.cos(y), x)

    assert interruption.POLL not in compile_function(iterate, 1.0).binary.symbols


def test_polls_do_not_change_a_result():
    def count(n):
        return lax.while_loop(lambda at: at[0] < n, lambda at: (at[0] + 1, at[1] ^ at[0]), (0, 0))

    steps = interruption.WORK_PER_POLL // 4  # The integers below a multiple of four cancel.
    assert qx.jit(count)(steps + 1) == (steps + 1, steps)


@pytest.mark.parametrize("rows", [slice(None), slice(1), slice(-1, None)])
def test_a_loop_whose_rows_threads_share(rows):
    x = np.full(2**18, 4.0)
    callee = compile_function(lambda x: jax.vmap(halvings)(x).sum(), x)
    assert SHARE in callee.binary.symbols

    def call(link, x):
        return foreign.call(None, link, x, foreign.Overwritten(jnp.zeros((), int)))

    caller, endless = compile_function(call, np.zeros(2, np.uint64), x), x.copy()
    endless[rows] = np.inf
    with callee.linked(helpers=2) as link:
        with signalled():
            caller(link, endless)
        assert caller(link, x) == [2 * len(x)]


def trap(edge):
    x = qx.sample("x", dist.Normal(20.0, 1.0))
    qx.factor("steps", 1e-9 * halvings(lax.stop_gradient(jnp.where(x > edge, np.inf, 2.0))))


@pytest.mark.parametrize("edge", [-50.0, 15.0], ids=["at the start", "on the way"])
@pytest.mark.parametrize("fit", ["mcmc", "optimize", "approximate"])
def test_a_model_with_an_endless_loop(fit, edge, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: [0, 1, 2])
    monkeypatch.setattr(threads, "_pin", lambda _: None)
    before = set(threading.enumerate())
    with signalled():
        getattr(qx, fit)(trap, {"edge": edge}, seed=0)
    assert not [x for x in set(threading.enumerate()) - before if x.name == "quincunx"]
    assert qx.optimize(trap, {"edge": 500.0}, seed=0)["x"] == pytest.approx(20.0, abs=1e-4)


def test_residuals_with_an_endless_loop():
    def residuals(x):
        return x - 20.0 + halvings(lax.stop_gradient(jnp.where(x[0] > 15, np.inf, 1.0)))

    with signalled():
        qx.least_squares(residuals, np.zeros(2))
