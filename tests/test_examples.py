import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

ROOT = Path(__file__).parents[1]


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def exact_mean_of_mu():
    """Given tau the model is normal, which leaves one integral."""
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12])
    variances = np.array([15, 10, 16, 11, 9, 11, 10, 18]) ** 2

    def integrand(tau):
        covariance = np.diag(variances + tau**2) + 25
        weight = stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(
            y, cov=covariance
        )
        return weight * np.array([1, 25 * np.linalg.solve(covariance, y).sum()])

    (total, moment), _ = integrate.quad_vec(integrand, 0, 200, epsabs=0)
    return moment / total


def test_eight_schools_prints_the_right_answer():
    output = run("examples/eight_schools.py")
    assert "4 chains of 1,000 draws on the native back end" in output
    assert "effect[H]" in output
    row = next(line.split() for line in output.splitlines() if line.startswith("mu "))
    mean, sd, ess = float(row[1]), float(row[2]), float(row[-2])
    assert ess > 1000
    assert mean == pytest.approx(exact_mean_of_mu(), abs=4.5 * sd / np.sqrt(ess))
