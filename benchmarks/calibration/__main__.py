"""Calibrates default fits of each model, and then fits that lack a Jacobian, which must fail.

python -m benchmarks.calibration [MODEL ...]
"""

import argparse
import sys
from collections import Counter
from functools import partial

import quincunx as qx
from benchmarks.calibration.models import MODELS
from benchmarks.calibration.probes import fit_without_jacobian, watched_fit

LEVEL = 0.05  # For all the models together.
DROPPED_JACOBIANS = {"correlations": "factor", "covariances": "precision"}


def calibrate(title, model, using, arguments):
    result = qx.calibrate(
        model,
        using=using,
        replications=arguments.replications,
        seed=arguments.seed,
        level=LEVEL / len(MODELS),
    )
    print(f"## {title}\n\n{result}\n", flush=True)
    return result


def row(title, result, remark):
    cells = title, len(result.p_values), f"{result.p_value:.2g}", len(result.warnings), remark
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of: {', '.join(MODELS)}")
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")

    rows, surprises = [], []
    for name in arguments.models or MODELS:
        uses = Counter()
        result = calibrate(name, MODELS[name], partial(watched_fit, uses), arguments)
        rows.append(row(name, result, ", ".join(f"{x} {n}" for x, n in sorted(uses.items()))))
        surprises += [] if result.passed else [name]
        if site := DROPPED_JACOBIANS.get(name):
            title = f"{name}, without the Jacobian of `{site}`"
            result = calibrate(title, MODELS[name], partial(fit_without_jacobian, site), arguments)
            rows.append(row(title, result, next(iter(result.problems()), "Not found")))
            surprises += [] if result.p_value < result.level else [title]
    print(
        "| Model | Quantities | p | Fits that warned | Fits that used |",
        "| --- " * 5 + "|",
        sep="\n",
    )
    print(*rows, sep="\n")
    sys.exit(f"Not as expected: {'; '.join(surprises)}" if surprises else 0)


if __name__ == "__main__":
    main()
