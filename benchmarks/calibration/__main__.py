"""Calibrates default fits of each model, and then fits that lack a Jacobian, which must fail.

python -m benchmarks.calibration [MODEL ...]

It ends with a Markdown table, which after Ctrl-C has the models that were finished.
"""

import argparse
import sys
from collections import Counter
from contextlib import suppress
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
    if len(result.ranks["log likelihood"]) + len(result.failures) < arguments.replications:
        raise KeyboardInterrupt
    return result


def row(title, result, remark):
    cells = title, len(result.p_values), f"{result.p_value:.2g}", len(result.warnings), remark
    return f"| {' | '.join(map(str, cells))} |"


def rows_for(name, arguments):
    """Each with whether its outcome is the right one."""
    uses = Counter()
    result = calibrate(name, MODELS[name], partial(watched_fit, uses), arguments)
    yield row(name, result, ", ".join(f"{x} {n}" for x, n in sorted(uses.items()))), result.passed
    if site := DROPPED_JACOBIANS.get(name):
        title = f"{name}, without the Jacobian of `{site}`"
        result = calibrate(title, MODELS[name], partial(fit_without_jacobian, site), arguments)
        yield row(title, result, ""), result.p_value < result.level


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of: {', '.join(MODELS)}")
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")

    rows = {}
    with suppress(KeyboardInterrupt):
        for name in arguments.models or MODELS:
            rows.update(rows_for(name, arguments))
    print("| Model | Quantities | p | Fits that warned | Fits that used |")
    print("| --- " * 5 + "|", *rows, sep="\n")
    if surprises := [line for line, is_right in rows.items() if not is_right]:
        sys.exit("\n".join(["Not as they should be:", *surprises]))


if __name__ == "__main__":
    main()
