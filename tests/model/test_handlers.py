import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.handlers import block, condition, do, mask, scale, scope, seed, substitute, trace


def chain():
    a = qx.sample("a", dist.Normal(0.0, 1.0))
    b = qx.sample("b", dist.Normal(a, 1.0))
    return qx.deterministic("gap", b - a)


def run(model):
    return trace(seed(model, 0)).get_trace()


def test_seeded_draws_have_the_joint_distribution():
    def draw(key):
        sites = trace(seed(chain, key)).get_trace()
        return sites["a"].value, sites["gap"].value

    a, gap = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 2000))
    assert stats.kstest(np.concatenate([a, gap]), stats.norm.cdf).pvalue > 1e-4
    assert abs(np.corrcoef(a, gap)[0, 1]) < 4.5 / np.sqrt(2000)


def test_a_seed_repeats_however_it_is_given():
    seeded = seed(chain, 3)
    with seed(rng_seed=jax.random.key(3)):
        first, second = chain(), chain()
    assert seeded() == seeded() == seed(chain, jax.random.PRNGKey(3))() == first != second


def test_trace_keeps_order_and_reads_like_numpyro_s():
    sites = run(chain)
    assert [(name, site["type"]) for name, site in sites.items()] == [
        ("a", "sample"),
        ("b", "sample"),
        ("gap", "deterministic"),
    ]
    assert sites["b"]["fn"].loc == sites["a"]["value"]


@pytest.mark.parametrize(("handler", "observed"), [(condition, True), (substitute, False)])
def test_fixing_a_site(handler, observed):
    sites = run(handler(chain, {"a": 7.0}))
    assert (sites["a"].value, sites["a"].is_observed) == (7.0, observed)
    assert sites["b"].distribution.loc == 7.0


def test_do_cuts_a_site_off_from_what_follows():
    sites = run(do(chain, {"a": 7.0}))
    assert sites["b"].distribution.loc == 7.0
    assert sites["a"].value == run(chain)["a"].value


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({}, []),
        ({"hide": ["a"]}, ["b", "gap"]),
        ({"expose": ["a"]}, ["a"]),
        ({"hide_fn": lambda site: site.kind == "sample"}, ["gap"]),
    ],
)
def test_block(options, visible):
    assert list(trace(block(seed(chain, 0), **options)).get_trace()) == visible


def test_masks_and_scales_nest_and_reach_factors():
    with (
        trace() as sites,
        mask(mask=[True, True, False]),
        scale(scale=2.0),
        mask(mask=[False, True, True]),
        scale(scale=[1.0, 5.0, 1.0]),
    ):
        qx.sample("y", dist.Exponential(1.0), obs=[-1.0, 3.0, np.nan])
        qx.factor("f", [np.nan, -1.0, -np.inf])
    np.testing.assert_array_equal(jax.jit(sites["y"].log_prob)(), [0, -30, 0])
    np.testing.assert_array_equal(jax.jit(sites["f"].log_prob)(), [0, -10, 0])


def test_scope_lets_a_sub_model_run_twice():
    def twice():
        scope(chain, "left")()
        with scope(prefix="right"), scope(prefix="inner", divider="."):
            chain()

    assert list(run(twice))[::3] == ["left/a", "right/inner.a"]


def test_a_statement_under_vmap_does_not_reuse_a_key():
    with pytest.raises(qx.ModelError, match=r"site 'a' .* inside a JAX transformation"):
        seed(jax.vmap(lambda _: chain()), 0)(np.zeros(3))


def test_an_error_unwinds_handlers_and_plates():
    with pytest.raises(ZeroDivisionError), seed(rng_seed=0), qx.plate("row", 3):
        raise ZeroDivisionError
    assert seed(chain, 0)().shape == ()
    with pytest.raises(qx.ModelError, match="no source of randomness"):
        chain()


def test_threads_share_a_handler_but_not_its_state():
    together = threading.Barrier(2, timeout=30)

    def model(name):
        together.wait()
        qx.deterministic(name, 1.0)
        together.wait()

    with ThreadPoolExecutor(2) as pool:
        traces = list(pool.map(trace(model).get_trace, ["first", "second"]))
    assert [list(sites) for sites in traces] == [["first"], ["second"]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: seed(0), "by keyword"),
        (lambda: seed(chain), "needs rng_seed"),
        (lambda: condition(chain), "needs either data"),
        (lambda: block(chain, hide="ab"), "list of site names"),
        (lambda: scale(chain, -1.0), "must be positive"),
        (lambda: run(scale(chain, np.ones(3))), r"scaled by shape \(3,\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(qx.QuincunxError, match=message):
        mistake()
