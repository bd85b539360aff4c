"""examples/orchards.py, from its data frame to its new group."""

import pytest

pytest.importorskip("arviz_plots")

from examples import orchards


def test_the_whole_workflow(tmp_path):
    fit, ranking, offers = orchards.main(tmp_path)
    assert not fit.problems() and fit.missing == {"sugar": 3}
    assert abs(fit["per_hour"].mean() - 0.6) < 3 * fit["per_hour"].std()
    assert ranking.index[0] == "by_orchard"
    often_tasted, seldom_tasted, untasted = offers["95%"] - offers["5%"]
    assert often_tasted < seldom_tasted < untasted
    assert len(list(tmp_path.glob("*.png"))) == 4
