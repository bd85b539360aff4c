from pathlib import Path

import numpy as np
import pytest

from benchmarks.least_squares import nist

FOLDER = Path(__file__).parents[3] / "shared" / "nist"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs ../shared/nist")


def test_certified_values_and_deviations():
    scores = [score for name in nist.MODELS for score in nist.scores(name, FOLDER)]
    assert len(scores) == 54 and np.mean([score.digits for score in scores]) > 10
    for name, start, solution, digits, deviation_digits in scores:
        assert solution.converged and digits > 8, (name, start)
        assert deviation_digits > 7 or name == "Lanczos1", (
            name,
            start,
        )  # Its residual is rounding.
