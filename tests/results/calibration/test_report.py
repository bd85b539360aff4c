import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx.results.calibration.ranks import Ranks
from quincunx.results.calibration.uniformity import uniformity


def report(level=0.01, **ranks):
    flat = np.hstack([x.reshape(len(x), -1) for x in ranks.values()])
    found = [Ranks(x, np.full(len(x), 100.0), np.ones(len(x))) for x in flat]
    rest = {
        "labels": {},
        "simulated": {},
        "seeds": range(len(flat)),
        "failures": {},
        "warnings": {},
    }
    return qx.Calibration(
        {name: x.shape[1:] for name, x in ranks.items()}, found, level=level, **rest
    )


@pytest.mark.parametrize("replications", [3, 200])
def test_each_test_has_uniform_p_values(replications):
    ranks = np.random.default_rng(0).random((replications, 500))
    for p_values in uniformity(ranks).p_values:
        assert stats.kstest(p_values, "uniform").pvalue > 1e-3


def test_many_quantities_do_not_raise_the_chance_of_a_false_alarm():
    random, tries, level = np.random.default_rng(0), 150, 0.2
    reports = (report(level, a=random.random(20), b=random.random((20, 12))) for _ in range(tries))
    alarms = sum(not x.passed for x in reports)
    assert stats.binom.ppf(1e-3, tries, level / 2) < alarms < stats.binom.isf(1e-3, tries, level)


@pytest.mark.parametrize(
    ("posterior", "words"),
    [
        (stats.norm(0.3), "too high, by about 0.30 sd"),
        (stats.norm(-0.3), "too low, by about 0.30 sd"),
        (stats.norm(0, 0.8), "too narrow, since the truth is 1.25 times"),
        (stats.norm(0, 1.25), "too wide, since the truth is 0.80 times"),
        (stats.laplace(0, 0.74), "the wrong shape"),
    ],
)
def test_a_fault_is_named_and_measured(posterior, words):
    truth = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    ranks = np.stack([stats.norm.cdf(truth), posterior.cdf(truth)], axis=1)
    result = report(good=ranks[:, 0], beta=ranks)
    (problem,) = result.problems()
    assert problem.startswith("beta[1] is not calibrated")
    assert words in problem
    assert str(result).startswith("FAILED")
    assert "beta[1], worst of 2" in result._repr_html_()
    assert result.p_values["good"] == result.p_values["beta[0]"] == 1.0
