import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import signal, stats

from quincunx.errors import QuincunxError
from quincunx.model.site import Plate
from quincunx.results import diagnostics
from quincunx.results.posterior import Posterior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def posterior(draws, stats=None, labels=None, **options):
    return Posterior(
        draws, stats or {}, backend="native", labels=labels or {}, gradient_evaluations=1, **options
    )


def test_summary_of_independent_normal_draws():
    fit = posterior({"x": 3 + 2 * noise(4, 1000)})
    row = fit.summary().row("x")
    error = 2 / np.sqrt(4000)
    assert row["mean"] == pytest.approx(3, abs=4.5 * error)
    assert row["sd"] == pytest.approx(2, abs=4.5 * error / np.sqrt(2))
    quantile_error = error * np.sqrt(0.05 * 0.95) / stats.norm.pdf(stats.norm.ppf(0.05))
    interval = stats.norm(3, 2).interval(0.9)
    assert (row["lower"], row["upper"]) == pytest.approx(interval, abs=4.5 * quantile_error)
    assert row["r_hat"] == pytest.approx(1, abs=0.005)
    assert fit.problems() == []


def test_ess_of_an_autoregression():
    draws = signal.lfilter([1], [1, -0.5], noise(4, 5000))
    # The exact ESS is N (1 - 0.5) / (1 + 0.5), and its estimate is good to about 4% at this length.
    assert posterior({"x": draws}).summary()["ess_bulk"] == pytest.approx([20000 / 3], rel=0.18)


def test_rows_follow_sites_and_labels_in_order():
    draws = {"z": noise(2, 10, 2, 2) + np.array([[0, 100], [200, 300]]), "a": noise(2, 10)}
    labels = {"z": (Plate("town", 2, -1, ("Ely", "Rye")), None)}
    summary = posterior(draws, labels=labels).summary()
    assert summary.rows == ("z[Ely, 0]", "z[Ely, 1]", "z[Rye, 0]", "z[Rye, 1]", "a")
    np.testing.assert_allclose(summary["mean"], [0, 100, 200, 300, 0], atol=4.5 / np.sqrt(20))


def test_table_rounds_to_the_spread_of_each_row():
    swing = np.array([[-1.0, 0.0, 1.0]])
    fit = posterior({"big": 12345.678 + 100 * swing, "tiny": 2e-9 + 1e-9 * swing})
    header, big, tiny = (line.split() for line in str(fit.summary()).splitlines())
    assert header == ["mean", "sd", "5%", "95%", "r_hat", "ess_bulk", "ess_tail"]
    assert big == ["big", "12346", "100", "12256", "12436", "-", "-", "-"]
    assert float(tiny[1]) == 2e-9


def test_reports_each_problem_with_its_evidence():
    flags = np.zeros((4, 200), bool)
    flags[0, :3] = True
    draws = {"good": noise(4, 200), "split": noise(4, 200) + np.arange(4)[:, None]}
    stats = {"diverging": flags, "reached_max_treedepth": ~flags}
    text = " ".join(str(posterior(draws, stats, fallback_reason="no rule for 'fft'.")).split())
    assert "3 of 800 draws followed a divergence" in text
    assert "797 of 800 draws stopped at the maximum tree depth" in text
    assert "R-hat is above 1.01 for 1 of 2 quantities, and worst for split" in text
    assert "effective sample size is below 400 for 1 of 2 quantities, and lowest for split" in text
    assert "no rule for 'fft'." in text


def test_one_chain_is_compared_with_itself():
    assert posterior({"x": noise(1, 1001)}).problems() == []
    assert "R-hat" in posterior({"x": noise(1, 1001) + np.linspace(0, 3, 1001)}).problems()[0]


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (2, 3), (2, 0)])
def test_very_few_draws(shape):
    assert "cannot be judged" in str(posterior({"x": noise(*shape)}))


def test_constant_discrete_and_empty_sites_are_not_problems():
    x = noise(4, 500)
    draws = {"x": x, "same": 0 * x + 0.1, "sign": x > 0, "whole": x.astype(int)}
    fit = posterior(draws | {"none": noise(4, 500, 0)})
    assert fit.problems() == []
    assert fit.summary().row("sign")["mean"] == np.mean(x > 0)
    assert "same 0.1 0 0.1 0.1 - - -" in " ".join(str(fit).split())


def test_a_sampler_that_never_moved_is_a_problem():
    assert "never moved" in posterior({"x": np.ones((1, 100))}).problems()[0]
    assert "R-hat" in posterior({"x": np.repeat([[1.0], [2.0]], 100, axis=1)}).problems()[0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_draws_that_are_not_finite(bad):
    draws = noise(4, 500, 2)
    draws[1, 7, 1] = bad
    assert "NaN or infinite for 1 of 2 quantities, first x[1]" in str(posterior({"x": draws}))


def test_long_tables_keep_every_site_and_hidden_rows_are_still_diagnosed():
    wide = noise(2, 20, 200)
    wide[0, :, 150] += 50
    wide[:, :, 150] += np.arange(20)
    fit = posterior({"wide": wide, "last": noise(2, 20)})
    lines = str(fit).splitlines()
    assert len(lines) < 80
    assert "... 141 more" in lines
    assert any(line.startswith("last") for line in lines)
    assert "worst for wide[150]" in fit.problems()[0]
    assert len(str(fit.summary()).splitlines()) == 202


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + np.array([[0.6], [0], [0], [0]]),
        lambda x: x * np.array([[2.0], [1], [1], [1]]),
        lambda x: x + np.linspace(0, 1.5, 203),
        lambda x: signal.lfilter([1], [1, -0.9], x),
        lambda x: np.tan(1.57 * np.tanh(x + np.array([[0.6], [0], [0], [0]]))),
    ],
    ids=["shifted", "wider", "drifting", "slow", "shifted with heavy tails"],
)
def test_printing_thousands_of_rows_diagnoses_few_but_finds_the_bad_one(spoil, monkeypatch):
    draws = noise(4, 203, 3000)
    draws[..., 2345] = spoil(draws[..., 2345])
    diagnosed, scores = [], diagnostics.normal_scores
    monkeypatch.setattr(
        diagnostics, "normal_scores", lambda x: diagnosed.append(len(x)) or scores(x)
    )
    text = " ".join(str(posterior({"x": draws, "last": draws[..., 0]})).split())
    assert 0 < sum(diagnosed) / 2 < 350  # Each row is ranked twice.
    assert re.search(r"for at least \d+ of 3,001 quantities, and \w+ for x\[2345\]", text)
    assert "nan" not in text and " - " not in text


def test_the_full_summary_is_whole_after_printing():
    fit = posterior({"x": noise(2, 20, 300)})
    str(fit)
    assert all(np.isfinite(column).all() for column in fit.summary().columns.values())


def test_a_wrong_name_gets_a_hint():
    fit = posterior({"theta": noise(1, 2)}, {"lp": noise(1, 2)})
    with pytest.raises(KeyError, match="Did you mean 'theta'"):
        fit["thetas"]
    with pytest.raises(QuincunxError, match=r"use stats\['lp'\]"):
        fit["lp"]
    assert list(dict(fit)) == ["theta"]


def test_a_notebook_gets_a_table_with_everything_escaped():
    labels = {"<i>": (Plate("p", 2, -1, ("<script>", "R&D")),)}
    fit = posterior({"<i>": noise(2, 500, 2)}, labels=labels, notes=["<b>bold</b>"])
    for page in (fit._repr_html_(), fit.summary()._repr_html_()):
        root = ElementTree.fromstring(page)
        names = [cell.text for cell in root.findall("table/tbody/tr/th")]
        assert names == ["<i>[<script>]", "<i>[R&D]"]
    assert "<p>&lt;b&gt;bold&lt;/b&gt;</p>" in fit._repr_html_()


def test_a_long_summary_is_cut_short_in_a_notebook():
    page = posterior({"x": noise(1, 4, 2000), "last": noise(1, 4)}).summary()._repr_html_()
    assert page.count("<tr>") < 510 and "1,501 more" in page and "last" in page
