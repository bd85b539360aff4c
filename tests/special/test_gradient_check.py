import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import special


def with_slope(function, change):
    """The function, with its true derivative passed through `change`."""
    wrapped = jax.custom_jvp(function)
    wrapped.defjvps(lambda dx, _, x: change(jax.jvp(function, (x,), (jnp.ones_like(x),))[1]) * dx)
    return wrapped


# Finite differences can resolve each of these slopes, but only with the right step.
AWKWARD = {
    "tiny argument": (jnp.log, 1e-200),
    "huge argument": (jnp.sqrt, 1e200),
    "tiny argument, plain scale": (jnp.exp, 1e-12),
    "huge argument, plain scale": (jnp.sin, 1e7),
    "tiny result": (lambda x: 1e-100 * x**3, 2.0),
    "huge result": (jnp.exp, 700.0),
    "large offset": (lambda x: 1e6 + jnp.sin(x), 1.0),
    "fast wave": (lambda x: jnp.sin(1e6 * x), 0.3),
    "narrow bump": (lambda x: jnp.exp(-((1e5 * (x - 1)) ** 2)), 1 + 1e-5),
    "steep at zero": (lambda x: jnp.tanh(1e15 * x), 0.0),
    "near the domain's edge": (lambda x: jnp.log1p(-x), 1 - 1e-7),
    "near a pole": (jnp.tan, 1.5707),
    "near a kink": (jnp.abs, 1e-9),
    "cancellation": (lambda x: jnp.exp(x) - 1, 1e-9),
    "mixed scales": (jnp.log, np.array([1e-30, 1.0, 1e30])),
}
# Here they cannot, or there is more than one answer.
UNRESOLVED = {
    "minimum": (lambda x: x**2, 0.0),
    "maximum": (jnp.cos, 0.0),
    "constant but for rounding": (lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1, 0.7),
    "saturated": (lambda x: jnp.log(1 + jnp.exp(x)), -40.0),
    "cancelled to nothing": (lambda x: jnp.log1p(1 / x) + jnp.sqrt(x * x + 1) - x, 1e9),
    "drowned by an offset": (lambda x: 1e18 + x, 1.0),
    "at a kink": (jnp.abs, 0.0),
    "flat beside a kink": (jax.nn.relu, -1e-7),
    "flat between jumps": (jnp.floor, 0.99),
    "flat only close up": (lambda x: x - 1e-7 * jnp.tanh(1e7 * x), 0.0),
    "ripple": (lambda x: x + 1e-7 * jnp.sin(1e7 * x), 0.1),
    "float32 inside": (lambda x: jnp.sin(x.astype(np.float32)).astype(x.dtype), 0.7),
    "infinite in places": (jnp.exp, np.array([-np.inf, 0.0])),
}


@pytest.mark.parametrize("name", AWKWARD | UNRESOLVED)
def test_passes_correct_functions(name):
    qx.check_gradients(*(AWKWARD | UNRESOLVED)[name])


@pytest.mark.parametrize("name", AWKWARD)
def test_finds_errors_at_awkward_scales(name):
    function, x = AWKWARD[name]
    with pytest.raises(qx.QuincunxError, match="forward mode is wrong"):
        qx.check_gradients(with_slope(function, lambda slope: 1.001 * slope), x)


@pytest.mark.parametrize("name", ["tiny result", "large offset", "narrow bump", "cancellation"])
def test_finds_a_missing_slope_though_some_steps_see_none(name):
    function, x = AWKWARD[name]
    with pytest.raises(qx.QuincunxError):
        qx.check_gradients(with_slope(function, jnp.zeros_like), x)


@pytest.mark.parametrize("slope", [1e-3, np.nan])
@pytest.mark.parametrize("function", [jnp.cos, jnp.square, lambda x: jax.nn.relu(x - 0.01)])
def test_finds_a_slope_where_there_is_none(function, slope):
    with pytest.raises(qx.QuincunxError):
        qx.check_gradients(with_slope(function, lambda true: true + slope), 0.0)


def product_with(backward):
    @jax.custom_vjp
    def product(scale, x):
        return scale * x

    product.defvjp(lambda scale, x: (scale * x, (scale, x)), lambda saved, g: backward(*saved, g))
    return product


def test_passes_a_reverse_rule_without_a_forward_one():
    right = product_with(lambda scale, x, g: (jnp.sum(g * x), g * scale))
    qx.check_gradients(right, 2.0, np.array([1.0, 2.0, 3.0]))


def test_names_the_argument_shapes_mode_and_numbers():
    averaged = product_with(lambda scale, x, g: (jnp.mean(g * x), g * scale))
    qx.check_gradients(averaged, 2.0, 3.0)
    with pytest.raises(qx.QuincunxError) as caught:
        qx.check_gradients(averaged, 2.0, np.array([1.0, 2.0, 3.0, 4.0]))
    assert str(caught.value).startswith(
        "reverse mode is wrong for argument 0 (scale) of shape (), when the arguments have shapes "
        "(), (4,): at 2, the derivative of result[0] is 0.25, but finite differences give 1 "
    )


def test_reports_a_rule_that_forgets_to_undo_a_broadcast():
    unsummed = product_with(lambda scale, x, g: (g * x, g * scale))
    with pytest.raises(qx.QuincunxError, match=r"reverse mode .* shapes \(\), \(3,\)"):
        qx.check_gradients(unsummed, 2.0, np.ones(3))


def test_finds_a_rule_that_ignores_its_cotangent():
    with pytest.raises(qx.QuincunxError, match=r"argument 1 \(x\)"):
        qx.check_gradients(product_with(lambda scale, x, g: (g * x, scale)), 2.0, 3.0)


@pytest.mark.parametrize("size", [5, 300])
def test_finds_one_wrong_element(size):
    x = np.linspace(1, 2, size)
    qx.check_gradients(jnp.sin, x)
    with pytest.raises(qx.QuincunxError, match=r"element \[3\] = 1.75|random direction"):
        qx.check_gradients(with_slope(jnp.sin, lambda slope: slope.at[3].mul(1.1)), x)


def test_takes_pytrees_and_holds_other_arguments_fixed():
    def function(parameters, index, power, mode, inner=jnp.sin):
        assert mode == "sum"
        total = inner(parameters["w"])[index].sum() * parameters["b"] ** power
        return {"total": total, "count": index.sum()}

    args = {"w": np.array([0.1, 0.2]), "b": 1.5}, np.array([1, 1, 0]), 3, "sum"
    qx.check_gradients(function, *args)
    with pytest.raises(qx.QuincunxError, match=r"parameters\['w'\].*result\['total'\]"):
        qx.check_gradients(function, *args, with_slope(jnp.sin, jnp.negative))


def test_takes_functions_that_branch_on_values():
    qx.check_gradients(lambda x: x**2 if x > 0 else -x, 1.5)


def test_takes_functions_that_raise_outside_their_domain():
    qx.check_gradients(lambda scale: qx.distributions.Normal(0.0, scale).log_prob(0.02), 0.01)


def test_works_in_float64_when_it_is_off():
    with jax.enable_x64(False):
        x = jnp.array([0.5, 1.5])
        qx.check_gradients(jnp.sin, x)
        with pytest.raises(qx.QuincunxError):
            qx.check_gradients(with_slope(jnp.sin, lambda slope: 1.0001 * slope), x)


def test_stays_in_float32_if_the_function_insists():
    def function(x):
        return jnp.sin(jax.lax.mul(x, np.float32(3)))

    qx.check_gradients(function, np.float32(0.7))
    with pytest.raises(qx.QuincunxError):
        qx.check_gradients(with_slope(function, lambda slope: 1.2 * slope), np.float32(0.7))


@pytest.mark.parametrize("x", [2, -1.0])
def test_refuses_to_pass_when_nothing_was_compared(x):
    with pytest.raises(qx.QuincunxError, match="nothing to compare"):
        qx.check_gradients(jnp.log, x)


def test_skips_elements_at_the_edge_of_the_domain():
    qx.check_gradients(special.log1mexp, -np.array([[0.0, 1e-3], [2.0, 30.0]]))
