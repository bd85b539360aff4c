"""Code is used again for new data, and never for a model that has changed in any other way."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import cache
from quincunx.density import outlines

X = np.array([0.3, -0.7])


@pytest.fixture
def readings(monkeypatch, tmp_path):
    """The programs that have been differentiated and read into a graph."""
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_recent", {})
    make, made = outlines.unbound_code, []
    monkeypatch.setattr(outlines, "unbound_code", lambda *args: made.append(args) or make(*args))
    return made


def gradient_of(term):
    def model():
        qx.factor("f", term(qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), (2,)))))

    return qx.log_density(model, backend="native").value_and_grad(X)[1]


def test_new_arrays_and_scalars_are_used_without_differentiating_again(readings):
    def model(y, sigma):
        mu = qx.sample("mu", dist.Normal(np.zeros(2), 1.0).to_event(1))
        qx.deterministic("z", (y - mu) / sigma)
        qx.sample("y", dist.Normal(mu, sigma).to_event(1), obs=y)

    for y, sigma in [(np.array([1.0, 4.0]), 3.0), (np.array([-2.0, 0.1]), 0.7)]:
        density = qx.log_density(model, {"y": y, "sigma": sigma})
        np.testing.assert_allclose(density.value_and_grad(X)[1], (y - X) / sigma**2 - X)
        np.testing.assert_allclose(density.constrain(X)["z"], (y - X) / sigma)
        assert len(readings) == 2
        cache._recent.clear()  # As in a new process.


def test_data_inside_a_loop_stays_off_the_disk(readings, tmp_path):
    files = []
    for slope in (3.25, 5.25, 5.25):
        function = in_a_loop(lambda x, slope=slope: slope * x)
        np.testing.assert_allclose(gradient_of(lambda x, f=function: f(x).sum()), slope)
        files.append({path: path.read_bytes() for path in tmp_path.iterdir()})
    assert files[0] == files[-1] and len(readings) == 3
    assert not any(np.float64(3.25).tobytes() in content for content in files[0].values())


def test_numbers_that_were_equal_may_come_apart():
    for a, b in [(3.0, 3.0), (3.0, 5.0), (1.0, 0.0), (7.0, 7.0)]:
        np.testing.assert_allclose(gradient_of(lambda x, a=a, b=b: a * x[0] + b * x[1]), [a, b])


def with_rule(slope, **options):
    """The identity, which claims another slope."""
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda xs, ts: (xs[0], slope * ts[0]), **options)
    return function


def with_reverse_rule(slope):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (slope * cotangent,))
    return function


def with_primitive(slope):
    primitive = Primitive("scaling")
    primitive.def_impl(lambda x: slope * x)
    primitive.def_abstract_eval(lambda x: x)
    ad.defjvp(primitive, lambda tangent, _: slope * tangent)
    return primitive.bind


def in_a_loop(function):
    return lambda x: lax.scan(lambda _, row: (None, function(row)), None, x)[1]


# Each has the slope `a` in every element.
HIDING_PLACES = {
    "a rule": with_rule,
    "a rule's array": lambda a: with_rule(np.full(2, a)),
    "a rule that sees zeros": lambda a: with_rule(a, symbolic_zeros=True),
    "a reverse rule": with_reverse_rule,
    "a primitive": with_primitive,
    "a rule in a loop": lambda a: in_a_loop(with_rule(a)),
    "a rule under jit": lambda a: jax.jit(with_rule(a)),
    "a loop": lambda a: in_a_loop(lambda x: a * x),
    "a branch": lambda a: lambda x: lax.cond(x[0] > 0, lambda: a * x, lambda: x),
    "an array under jit": lambda a: jax.jit(lambda x: np.full(2, a) * x),
    "an equation's parameter": lambda a: lambda x: lax.broadcast(x, (int(a),)),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_changed_closure_is_never_missed(place):
    for slope in (3.0, 5.0):
        function = HIDING_PLACES[place](slope)
        np.testing.assert_allclose(gradient_of(lambda x, f=function: f(x).sum()), slope)


def test_a_rule_that_reads_a_changed_global_is_not_missed(readings):
    settings = {}
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda xs, ts: (xs[0], settings["slope"] * ts[0]))
    for settings["slope"] in (3.0, 5.0, 3.0):
        np.testing.assert_allclose(gradient_of(lambda x: function(x).sum()), settings["slope"])
    assert len(readings) == 3  # Two gradients, and one map to the sites.


def test_kept_code_does_not_follow_an_array_that_is_changed_in_place(readings):
    for slopes in (np.full(2, 3.0), np.full(2, 3.0)):
        np.testing.assert_allclose(gradient_of(lambda x, a=slopes: with_rule(a)(x).sum()), 3.0)
        slopes[:] = 5.0
    assert len(readings) == 2


def test_a_hierarchy_does_not_follow_an_array_that_is_changed_in_place():
    weights = np.ones(2)

    def model():
        scale = qx.sample("scale", dist.HalfNormal(1.0))
        qx.sample("x", dist.Normal(0.0, scale * weights).to_event(1))

    density = qx.log_density(model)
    weights[:] = 10.0
    non_centred = np.array([[0.0, 1.0, 1.0], np.zeros(3), np.zeros(3)])
    frame, point = density.compiled("native").centring.frame(non_centred), np.array([[0.0, *X]])
    weights[:] = 100.0
    np.testing.assert_allclose(frame.to_model(point)[0], point)
    np.testing.assert_allclose(frame.evaluate(point)[1], -point, atol=1e-12)


def test_a_rule_that_closes_over_a_traced_value_is_explained():
    with pytest.raises(qx.ModelError, match="rule in the model closes over a traced value"):
        gradient_of(lambda x: with_rule(jnp.exp(np.ones(2)))(x).sum())


def test_a_rule_that_is_not_needed_may_raise():
    function = jax.custom_jvp(jnp.exp)
    function.defjvp(lambda *_: 1 / 0)

    def term(x):  # The loop's rows do not vary, though its carry does.
        return lax.scan(lambda c, row: (c * function(row), None), x, np.ones(2))[0].sum()

    np.testing.assert_allclose(gradient_of(term), np.exp(2.0))
