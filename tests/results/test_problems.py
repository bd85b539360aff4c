import warnings

import numpy as np
import pytest
from scipy import signal

import quincunx as qx
from quincunx import distributions as dist
from quincunx.results import mixing
from quincunx.results.problems import warn_of_problems

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def noise(*shape, correlation=0.0, seed=0):
    values = np.random.default_rng(seed).normal(size=shape)
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], values, axis=1)


def posterior(draws, stats=None, **options):
    return qx.Posterior(
        draws, stats or {}, backend="native", labels={}, gradient_evaluations=1, **options
    )


def warning_of(fit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_problems(fit)
    assert [x.category for x in caught] in ([], [qx.ConvergenceWarning])
    return str(caught[0].message) if caught else None


def test_a_funnel_warns_at_the_callers_line_and_names_its_neck():
    def funnel():
        tau = qx.sample("tau", dist.HalfNormal(1.0))
        qx.sample("idle", dist.Normal())
        theta = qx.sample("theta", dist.ImproperUniform(dist.constraints.real, (), (8,)))
        qx.factor("hierarchy", dist.Normal(0.0, tau**3).log_prob(theta).sum())

    with pytest.warns(qx.ConvergenceWarning, match="They happen when tau is small") as caught:
        qx.mcmc(funnel, seed=0, max_tree_depth=8)
    assert [x.filename for x in caught] == [__file__]
    assert "idle is" not in str(caught[0].message)


def test_a_good_fit_has_no_row_diagnosed_in_full(monkeypatch):
    monkeypatch.setattr(mixing, "diagnostics", lambda _: pytest.fail("The screen raised an alarm."))
    draws = {"a": noise(4, 1000, correlation=0.3), "b": np.exp(3 * noise(4, 1000, 40))}
    assert warning_of(posterior(draws, {"energy": noise(4, 1000, correlation=0.5)})) is None


def test_the_worst_of_thousands_is_excused_but_a_scalar_as_bad_is_not():
    many = noise(4, 1000, 2000, correlation=0.6)
    r_hat = posterior({"many": many}).summary()["r_hat"]
    assert r_hat.max() > 1.013
    assert warning_of(posterior({"many": many})) is None
    assert posterior({"many": many}).problems() == []
    message = warning_of(posterior({"many": many, "tau": many[..., r_hat.argmax()]}))
    assert "have not mixed for tau," in message


def test_short_chains_that_disagree_are_told_to_go_on_and_long_ones_to_look_for_modes():
    offsets = np.arange(4)[:, None]
    assert "Take more draws, and if" in warning_of(posterior({"x": noise(4, 20) + offsets}))
    assert "Look in fit.plot_trace()" in warning_of(posterior({"x": noise(4, 1000) + offsets}))


def stuck_in_the_tail(x):
    x[1, 300:400] = -2.2
    return np.exp(3 * x)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + np.array([[0.7], [0], [0], [0]]),
        lambda x: x * np.array([[2.0], [1], [1], [1]]),
        lambda x: 1e12 + x + np.linspace(0, 1.5, 1000),
        lambda x: signal.lfilter([1], [1, -0.95], x),
        lambda x: 0 * x + np.arange(4)[:, None],
        stuck_in_the_tail,
    ],
    ids=["shifted", "wider", "drifting", "slow", "frozen", "stuck in the tail"],
)
def test_one_bad_row_among_hundreds_is_named(spoil):
    draws = noise(4, 1000, 300)
    draws[..., 123] = spoil(draws[..., 123])
    assert "for x[123]" in warning_of(posterior({"first": draws[..., 0], "x": draws}))


def test_a_sampler_that_never_moved_warns():
    assert "never moved" in warning_of(posterior({"x": np.ones((4, 100))}))


def test_divergences_name_only_what_they_go_with():
    x = noise(4, 1000, 200)
    draws = {"tau": np.exp(x[..., 0]), "beta": x[..., 1:]}

    def message(diverging):
        return warning_of(posterior(draws, {"diverging": diverging}))

    assert "They happen when tau is small (below 0.0" in message(x[..., 0] < -2.5)
    assert "They happen when beta[6] is high" in message(x[..., 7] > 2.5)
    assert "No one parameter stands out" in message(noise(4, 1000, seed=1) > 2.5)


def test_one_long_stay_is_not_evidence_against_every_parameter():
    x, diverging = noise(4, 1000, 50), np.zeros((4, 1000), bool)
    x[2, 100:160], diverging[2, 100:160] = x[2, 100], True
    assert "No one parameter" in warning_of(posterior({"x": x}, {"diverging": diverging}))


def test_low_bfmi():
    energy = noise(4, 1000)
    energy[:1] = 1e6 + noise(1, 1000, correlation=0.95)
    bfmi = np.sum(np.diff(energy[0]) ** 2) / np.sum((energy[0] - energy[0].mean()) ** 2)
    message = warning_of(posterior({"x": noise(4, 1000)}, {"energy": energy}))
    assert f"E-BFMI is below 0.3 in 1 of 4 chains, and as low as {bfmi:.2g}." in message


@pytest.mark.parametrize(("share", "warns"), [(0.01, False), (0.5, True)])
def test_only_many_deep_trees_warn(share, warns):
    deep = np.random.default_rng(0).random((4, 1000)) < share
    fit = posterior({"x": noise(4, 1000)}, {"reached_max_treedepth": deep})
    assert (warning_of(fit) is not None) == warns
    assert "maximum tree depth" in fit.problems()[0]


def test_an_approximation_is_judged_by_pareto_k_alone():
    draws = {"x": np.sort(noise(1, 1000))}
    fit = posterior(draws, method="advi", pareto_k=0.4)
    assert warning_of(fit) is None
    assert str(fit).startswith("1,000 draws from ADVI on the native back end, with Pareto k 0.40")
    assert "r_hat" not in str(fit) and np.isnan(fit.summary()["r_hat"]).all()
    for k in (0.9, np.inf, np.nan):
        message = warning_of(posterior(draws, method="laplace", pareto_k=k))
        assert f"Pareto k is {k:.2f}" in message and "R-hat" not in message


@pytest.mark.parametrize("draws", [0, 500])
def test_an_interrupted_run_warns_of_that_and_of_its_notes(draws):
    fit = posterior({"x": noise(4, 500)[:, :draws]}, interrupted=True, notes=["Mind the gap."])
    assert f"finished: {draws} in each chain" in warning_of(fit)
    assert "Mind the gap." in warning_of(fit)
    assert "interrupted" in str(fit)
