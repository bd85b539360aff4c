"""One contract for every family and combinator. `cases/case.py` describes a case."""

import importlib
import inspect
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from quincunx import distributions as dist
from quincunx.compiler.jit import jit
from quincunx.errors import ValidationError
from tests.probability.contract.expected import ROUNDING, TINY, Expected, Mismatches
from tests.probability.contract.programs import FLOAT32_LEVEL, ROWS, Programs

CASES = [
    case
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
    for case in getattr(
        importlib.import_module(f"tests.probability.cases.{path.stem}"), "CASES", ()
    )
]
DRAWS = 32 * ROWS
# The suite makes a few thousand statistical comparisons, each with this chance of a false alarm.
SIGNIFICANCE = 1e-6
STANDARD_ERRORS = stats.norm.isf(SIGNIFICANCE / 2)


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, id=x.name, marks=pytest.mark.xdist_group(x.name)) for x in CASES],
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def is_thorough(case, pytestconfig):
    """Whether to add XLA and float32. They run the same source, and double the time to compile."""
    return pytestconfig.getoption("thorough") or CASES.index(case) % 3 == 0


@pytest.fixture(scope="module")
def programs(case, is_thorough):
    with jax.enable_x64(True):
        return Programs(case, ("native", "xla") if is_thorough else ("native",))


@pytest.fixture
def only_if_thorough(is_thorough):
    if not is_thorough:
        pytest.skip("needs --thorough")


def test_every_family_has_a_case():
    def is_family(member):
        if inspect.isclass(member):
            return issubclass(member, dist.Distribution) and not inspect.isabstract(member)
        return inspect.isfunction(member) and member.__name__[0].isupper()

    covered = {family for case in CASES for family in (case.family, *case.also_covers)}
    missing = {
        name for name, family in inspect.getmembers(dist, is_family) if family not in covered
    }
    # One has no draws, tails or moments, and the others only rearrange a family's.
    wrappers = {"ExpandedDistribution", "Independent", "MaskedDistribution"}
    # A CustomDist is whatever its program makes it, and has tests of its own.
    assert missing == {"ImproperUniform", "CustomDist", *wrappers}
    assert len({case.name for case in CASES}) == len(CASES)


def test_density_and_tails(case, programs):
    quantities = ["log_prob", "log_cdf", "log_sf"] if programs.is_scalar else ["log_prob"]
    with Mismatches() as wrong:
        for example in case.examples:
            expected = Expected(case, example)
            infinities = [-np.inf, np.inf] if programs.is_scalar else []
            values = [*example.inside, *example.outside, *infinities]
            results = {
                b: programs.evaluate(b, example.parameters, values) for b in programs.backends
            }
            for quantity in quantities:
                for row, x in enumerate(values):
                    found = {b: at_row(results[b][quantity], row) for b in programs.backends}
                    what = f"{quantity}({x}) at {example.parameters}"
                    if quantity == "log_prob" and row >= len(example.inside):
                        compare_outside(wrong, what, found)
                    else:
                        compare_with_gradient(wrong, what, found, expected, quantity, x)


def compare_outside(wrong, what, found):
    for backend, (value, _) in found.items():
        wrong.compare(f"{backend}: {what}", value, -np.inf, 0.0)


def compare_with_gradient(wrong, what, found, expected, quantity, x):
    exact = expected.value(quantity, x)
    is_constant = quantity != "log_prob" and (np.isinf(x) or not expected.low <= x <= expected.high)
    is_at_an_end = quantity != "log_prob" and expected.is_beyond_the_ends(x)
    slopes = {} if is_at_an_end else expected.slopes(quantity, x)
    # A tail's logarithm must keep its digits even when it is nearly zero.
    unit = 1.0 if quantity == "log_prob" else min(abs(exact), 1.0)
    for backend, (value, gradient) in found.items():
        wrong.compare(f"{backend}: {what}", value, exact, expected.tolerance, ROUNDING * unit)
        for name, slope in slopes.items():
            wrong.compare(
                f"{backend}: slope in {name} of {what}",
                slope.of(gradient[name]),
                slope.size,
                expected.slope_tolerance,
                expected.slope_floor * unit + TINY * abs(slope.direction).max(),
            )
        for name, entries in gradient.items() if is_constant else ():
            wrong.compare(f"{backend}: gradient in {name} of {what}", entries, 0.0, 0.0)


def test_values_outside_the_support_leave_gradients_finite(case, programs):
    example = case.examples[0]
    if example.outside:
        values = np.nan_to_num(np.array(example.outside, float), posinf=1.0, neginf=-1.0)
        for backend in programs.backends:
            _, gradient = programs.evaluate(backend, example.parameters, values)["log_prob"]
            assert all(np.isfinite(entries).all() for entries in gradient.values()), gradient


def test_quantiles(case, programs):
    with Mismatches() as wrong:
        for example in case.examples if programs.is_scalar else ():
            expected, small = Expected(case, example), np.array(example.levels, float)
            if not small.size:
                continue
            large = np.log1p(-np.exp(small))
            tails = np.concatenate([small, large]), np.concatenate([large, small])
            targets = [(tail, level) for tail in ("log_cdf", "log_sf") for level in small]
            results = {b: programs.invert(b, example.parameters, *tails) for b in programs.backends}
            for row, (tail, level) in enumerate(targets):
                verdicts = {}  # The back ends often agree to the last bit.
                for backend in programs.backends:
                    x, gradient = at_row(results[backend], row)
                    what = f"{backend}: quantile {x} of {tail} = {level} at {example.parameters}"
                    if x not in verdicts:
                        verdicts[x] = judge_quantile(expected, x, tail, level)
                    is_right, slopes = verdicts[x]
                    wrong.require(is_right, f"{what} is wrong")
                    for name, (slope, size, floor) in slopes.items():
                        found, tolerance = slope.of(gradient[name]), 10 * expected.slope_tolerance
                        wrong.compare(f"{what}: slope in {name}", found, size, tolerance, floor)


def judge_quantile(expected, x, tail, level):
    """Whether the level is crossed at x, and the slopes that implicit differentiation gives."""
    if np.isnan(x):
        return False, {}
    if expected.is_discrete:
        around = min(x - 1.0, np.nextafter(x, -np.inf)), x
    else:
        finite = float(np.nan_to_num(x))
        margin = 1e-14 * abs(finite) + 2 * float(TINY)
        around = finite - margin, finite + margin
    least, most = sorted(expected.value(tail, end) for end in around)
    slack = expected.tolerance * abs(level)
    is_right = least - slack <= level <= most + slack
    # At a step, or so near an end that floats are too coarse, x says too little about the slopes.
    if expected.is_discrete or not is_right or most - least > slack:
        return is_right, {}
    spread = np.exp(level - expected.value("log_prob", x)) * (-1 if tail == "log_cdf" else 1)
    floor = expected.slope_floor * max(abs(x), abs(spread))
    slopes = expected.slopes(tail, x, in_value=False)
    return True, {name: (slope, slope.size * spread, floor) for name, slope in slopes.items()}


def test_moments(case, programs):
    with Mismatches() as wrong:
        for example in case.examples if case.exact.moments else ():
            expected = Expected(case, example)
            exact = expected.moments()
            spread = np.sqrt(np.nan_to_num(exact[1], posinf=0.0))
            for backend in programs.backends:
                results = programs.evaluate(backend, example.parameters, example.inside[:1])
                mean, variance = at_row(results["moments"], 0)
                what = f"{backend}: at {example.parameters} the"
                wrong.compare(f"{what} mean", mean, exact[0], expected.tolerance, 1e-15 * spread)
                wrong.compare(f"{what} variance", variance, exact[1], expected.tolerance)


def test_invalid_parameters(case, programs):
    example = case.examples[0]
    for name, mistakes in case.invalid.items():
        for mistake in mistakes:
            parameters = example.parameters | {name: mistake}
            named = "" if case.build else f"{programs.first.family}'s {name} "
            with pytest.raises(ValidationError, match=f"{named}must be"):
                case.distribution(parameters)
            for backend in programs.backends:
                log_prob, _ = programs.evaluate(backend, parameters, example.inside)["log_prob"]
                assert not np.any(log_prob > -np.inf), f"{backend}: {log_prob} at {parameters}"


def test_draws(case, programs):
    ones = np.ones((DRAWS, *programs.first.shape()))
    with Mismatches() as wrong:
        for example in (example for example in case.examples if example.draws):
            what = f"at {example.parameters}"
            draws, gradient = programs.draw("native", example.parameters, ones)
            if "xla" in programs.backends:
                on_xla = programs.draw("xla", example.parameters, ones[:ROWS])
                compare_back_ends(wrong, what, at_row((draws, gradient), slice(ROWS)), on_xla)
            wrong.require(
                draws.dtype.kind in ("iu" if programs.is_discrete else "f"), draws.dtype.name
            )
            at_draws = programs.evaluate("native", example.parameters, draws)
            wrong.require(np.isfinite(at_draws["log_prob"][0]).all(), f"{what}: impossible draws")
            for name, entries in gradient.items():
                is_fine = name in example.kinks or np.isfinite(entries).all()
                wrong.require(is_fine, f"{what}: draws' gradients in {name} are not finite")
            if programs.is_scalar:
                check_scalar_draws(wrong, programs, example, draws, gradient, at_draws)
            else:
                check_array_draws(wrong, programs, example, draws)


def compare_back_ends(wrong, what, native, xla):
    for ours, theirs in zip(jax.tree.leaves(native), jax.tree.leaves(xla)):
        floor = 1e-9 * np.median(abs(theirs)) + 1e-13
        differs = ~np.isclose(ours, theirs, 1e-7, floor, equal_nan=True)
        wrong.require(
            not differs.any(), f"{what}: {ours[differs][:3]}, on XLA {theirs[differs][:3]}"
        )


def check_scalar_draws(wrong, programs, example, draws, gradient, at_draws):
    """By the distribution's own CDF, which `test_density_and_tails` holds to the exact one."""

    def cdf(values):
        return np.exp(programs.evaluate("native", example.parameters, values)["log_cdf"][0])

    if programs.is_discrete:
        below, above = cdf(draws - 1.0), np.exp(at_draws["log_cdf"][0])
    else:
        gap = np.maximum(np.spacing(abs(draws)), 2 * TINY)
        below, above = cdf(draws - gap), cdf(draws + gap)
    # Spreading each draw over its step of the CDF makes the draws uniform.
    ranks = below + np.random.default_rng(0).uniform(size=DRAWS) * (above - below)
    check_uniform(wrong, f"at {example.parameters}: draws", ranks)

    # On average, the draws at each place must move so as to keep their rank.
    (log_cdf, cdf_gradient), (log_prob, _) = at_draws["log_cdf"], at_draws["log_prob"]
    for name in gradient.keys() - set(example.kinks):
        for third in range(3):
            rows = (above - below < 1e-9) & (np.floor(3 * ranks) == third)
            moved = (gradient[name][rows].T * np.exp(log_prob[rows])).T
            needed = -(cdf_gradient[name][rows].T * np.exp(log_cdf[rows])).T
            if rows.sum() > 100:
                what = f"at {example.parameters}: draws' drift in {name}"
                check_mean(wrong, what, moved - needed, 0.0, 1e-7 * abs(needed).mean(0) + ROUNDING)


def check_array_draws(wrong, programs, example, draws):
    case, what = programs.case, f"at {example.parameters}: draws'"
    assert case.uniforms or case.exact.moments, "Nothing checks this case's sampler."
    parameters = (np.array(value, float) for value in example.parameters.values())
    for index, ranks in enumerate(case.uniforms(draws, *parameters) if case.uniforms else ()):
        check_uniform(wrong, f"{what} statistic {index}", np.ravel(ranks))
    if not case.exact.moments:
        return
    expected = Expected(case, example)
    mean, variance = expected.moments()
    if not np.isfinite(variance).all():
        return
    floor = 1e-12 * (1 + abs(mean))
    check_mean(wrong, f"{what} mean", draws, mean, floor)
    check_mean(wrong, f"{what} variance", (draws - mean) ** 2, variance, floor**2)
    if programs.has_pathwise_draws:
        weights = np.random.default_rng(0).normal(size=draws.shape[1:])
        for which, factor in enumerate([np.ones_like(draws), 2 * (draws - mean)]):
            _, gradient = programs.draw("native", example.parameters, weights * factor)
            for name, slope in expected.moment_slopes(which, weights).items():
                along = (gradient[name] * slope.direction).reshape(DRAWS, -1).sum(axis=1)
                floor = expected.slope_tolerance * (abs(slope.size) + abs(slope.direction).max())
                check_mean(
                    wrong, f"{what} slope of moment {which + 1} in {name}", along, slope.size, floor
                )


def check_uniform(wrong, what, ranks):
    p_value = stats.kstest(ranks, stats.uniform.cdf, method="asymp").pvalue
    wrong.require(p_value > SIGNIFICANCE, f"{what}: a p-value of {p_value}")


def check_mean(wrong, what, terms, expected, floor):
    size = abs(terms).max(axis=0) + TINY  # The squares of the terms could overflow.
    error = size * (terms / size).std(axis=0) / np.sqrt(len(terms))
    wrong.compare(what, terms.mean(axis=0), expected, 0.0, STANDARD_ERRORS * error + floor)


def test_float32_stays_float32(programs):
    for name, result in programs.float32_types().items():
        is_count = name == "draw" and programs.is_discrete
        assert is_count or result.dtype == np.float32, f"{name} is {result.dtype}"


@pytest.mark.usefixtures("only_if_thorough")
def test_float32(case, programs):
    with Mismatches() as wrong, np.errstate(over="ignore"):
        for example in (example for example in case.examples if example.float32):
            parameters = {name: np.float32(value) for name, value in example.parameters.items()}
            what = f"at {example.parameters}"
            values = np.float32(example.inside)
            is_held = np.isfinite(values) & ((values == example.inside) | (abs(values) > 1e-30))
            values = values[is_held.reshape(len(values), -1).all(axis=1)]
            # Rounding can carry a value at an end out of the support.
            log_prob, _ = programs.evaluate("native", parameters, values)["log_prob"]
            values = values[log_prob > -np.inf]
            found = programs.in_float32(parameters, values, np.arange(len(values)))
            precise = programs.evaluate("native", parameters, values)
            for quantity in precise.keys() - {"moments"}:
                summed = found[quantity].reshape(len(values), -1).sum(axis=1)
                exact = np.float32(precise[quantity][0])
                wrong.compare(f"{quantity}({values}) {what}", summed, exact, 1e-4, 2e-5)
            if example.draws:
                seeds = np.arange(8 * ROWS)
                draws = programs.in_float32(parameters, values[seeds * 0], seeds)["draw"]
                log_prob = programs.in_float32(parameters, draws, seeds)["log_prob"]
                wrong.require(np.isfinite(log_prob).all(), f"{what}: impossible draws")


@pytest.mark.usefixtures("only_if_thorough")
def test_float32_quantiles_and_moments(case, programs):
    example = case.examples[0]
    found = at_row(programs.in_float32(example.parameters, example.inside[:1], np.arange(1)), 0)
    if programs.is_scalar:
        tails = np.log([FLOAT32_LEVEL]), np.log1p([-FLOAT32_LEVEL])
        quantile, _ = programs.invert("native", example.parameters, *tails)
        np.testing.assert_allclose(found["icdf"], quantile[0], 1e-4, 1e-6)
    if case.exact.moments:
        moments = Expected(case, example).moments()
        for name, moment in zip(["mean", "variance"], moments):
            np.testing.assert_allclose(found[name], moment, 1e-4, 1e-6)


def test_concrete_parameters_broadcast(case, programs):
    """Each parameter gets a batch axis of its own, and the values come as data."""
    example, shape = case.examples[0], programs.first.shape()
    parameters, axes = dict(example.parameters), ()
    for name, value in example.parameters.items() if case.broadcasts else ():
        axes = (2, *[1] * len(axes))
        parameters[name] = np.broadcast_to(value, (*axes, *np.shape(value)))
    d = case.distribution(parameters)
    batch = (2,) * len(axes)
    assert d.shape() == (*batch, *shape)
    values = np.array(example.inside, float).reshape(-1, *[1] * len(axes), *shape)
    found = jit(lambda: d.log_prob(values), backend="native")()
    assert found.shape == (len(values), *d.batch_shape)
    expected, _ = programs.evaluate("native", example.parameters, example.inside)["log_prob"]
    summed = found.reshape(len(values), 2 ** len(axes), -1).sum(axis=-1)
    np.testing.assert_allclose(
        summed, np.repeat(expected[:, None], 2 ** len(axes), 1), 1e-11, 1e-13
    )
    draws = jax.eval_shape(lambda: d.expand_by((3,)).sample(jax.random.key(0), (5,)))
    assert draws.shape == (5, 3, *d.shape())


def at_row(results, row):
    return jax.tree.map(lambda column: column[row], results)
