"""Writes the coefficients of the compiler's elementary functions.

Run `python tools/fit_polynomials.py`. The fits are near-minimax: least squares at Chebyshev nodes,
reweighted by Lawson's rule. All arithmetic is mpmath's, so every machine writes the same file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "src/quincunx/compiler/elementary/coefficients.py"
FLOAT64, FLOAT32 = 53, 24
DIGITS = 100
NODES_PER_COEFFICIENT = 6
REWEIGHTINGS = 12

Function = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A polynomial with `terms` coefficients, over one with `denominator_terms` that starts at 1.

    `weight` turns an error in the fit into a relative error in the function that uses it. Without
    it, the fit's own relative error is minimised.
    """

    name: str
    meaning: str
    function: Function
    interval: tuple[float, float]
    terms: int
    weight: Function | None = None
    denominator_terms: int = 1
    bits: int = FLOAT64


def fits() -> Iterator[Fit]:
    for suffix, bits, (exp_terms, log_terms, unit_terms) in (
        ("", FLOAT64, (10, 7, 10)),
        ("_FLOAT32", FLOAT32, (5, 3, 4)),
    ):
        yield Fit(
            f"EXP{suffix}",
            "(exp(r) - 1 - r) / r^2",
            lambda r: (mp.expm1(r) - r) / r**2,
            (-0.3466, 0.3466),
            exp_terms,
            weight=lambda r: r**2 / mp.expm1(r),
            bits=bits,
        )
        for name, end, terms in (("LOG", 1 / 25, log_terms), ("LOG1P_UNIT", 1 / 9, unit_terms)):
            yield Fit(
                name + suffix,
                "(2 atanh(s) - 2 s) / s^3 in z = s^2",
                atanh_remainder,
                (0, end),
                terms,
                weight=lambda z: z / 2,
                bits=bits,
            )
    yield Fit(
        "LOG_EXTENDED",
        "(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 in z = s^2",
        lambda z: (atanh_remainder(z) - mpf(2) / 3) / z,
        (0, 0.0295),
        8,
        weight=lambda z: z * z / 2,
    )


def constants() -> Iterator[tuple[str, list[mpf]]]:
    yield "LOG_2", parts(mp.log(2), 2)
    yield "LOG_2_FLOAT32", parts(mp.log(2), 2, FLOAT32)
    yield "INVERSE_LOG_2", parts(1 / mp.log(2), 2)
    yield "TWO_THIRDS", parts(mpf(2) / 3, 2)


def atanh_remainder(z: mpf) -> mpf:
    s = mp.sqrt(z)
    return 2 * (mp.atanh(s) - s) / s**3


def rounded(number: mpf, bits: int) -> mpf:
    with mp.workprec(bits):
        return +number


def parts(number: mpf, count: int, bits: int = FLOAT64) -> list[mpf]:
    """Floats of falling size that add up to `number`."""
    head = rounded(number, bits)
    return [head] if count == 1 else [head, *parts(number - head, count - 1, bits)]


def solve(fit: Fit) -> tuple[list[mpf], list[mpf], mpf]:
    """The numerator's and denominator's rounded coefficients, and the worst error at the nodes."""
    count = NODES_PER_COEFFICIENT * (fit.terms + fit.denominator_terms)
    start, end = map(mpf, fit.interval)
    nodes = [
        start + (end - start) * mp.sinpi((i + mpf(0.5)) / count / 2) ** 2 for i in range(count)
    ]
    values = [fit.function(x) for x in nodes]
    weights = [abs(fit.weight(x) if fit.weight else 1 / y) for x, y in zip(nodes, values)]
    # p / q = y is linear in the coefficients when written as p - y (q - 1) = y.
    columns = [[x**power for x in nodes] for power in range(fit.terms)] + [
        [-y * x**power for x, y in zip(nodes, values)] for power in range(1, fit.denominator_terms)
    ]

    def assess(solution: list[mpf]) -> tuple[list[mpf], list[mpf]]:
        scales = [w / evaluate([1, *solution[fit.terms :]], x) for w, x in zip(weights, nodes)]
        residuals = [mp.fdot(row, solution) - y for row, y in zip(zip(*columns), values)]
        return scales, [abs(scale * residual) for scale, residual in zip(scales, residuals)]

    scales, emphasis = weights, [mpf(1)] * count
    for step in range(REWEIGHTINGS):
        importance = [scale**2 * factor for scale, factor in zip(scales, emphasis)]
        weighted = [[a * b for a, b in zip(column, importance)] for column in columns]
        gram = mp.matrix([[mp.fdot(row, column) for column in columns] for row in weighted])
        moments = mp.matrix([mp.fdot(row, values) for row in weighted])
        scales, errors = assess(list(mp.lu_solve(gram, moments)))
        # The first errors of a ratio reflect its unknown denominator, not the hard places.
        if step >= 2:
            worst = max(errors)
            emphasis = [factor * error / worst for factor, error in zip(emphasis, errors)]
    solution = round_in_turn(gram, moments, fit.bits)
    return solution[: fit.terms], [mpf(1), *solution[fit.terms :]], max(assess(solution)[1])


def round_in_turn(gram: mp.matrix, moments: mp.matrix, bits: int) -> list[mpf]:
    """Solves normal equations, letting later unknowns make up for the rounding of earlier ones."""
    first = rounded(mp.lu_solve(gram, moments)[0], bits)
    if gram.rows == 1:
        return [first]
    return [first, *round_in_turn(gram[1:, 1:], moments[1:, 0] - gram[1:, 0] * first, bits)]


def evaluate(coefficients: list[mpf], x: mpf) -> mpf:
    return mp.fsum(coefficient * x**power for power, coefficient in enumerate(coefficients))


def assignment(name: str, numbers: list[mpf]) -> list[str]:
    literals = (repr(float(number)).replace("e+", "e") for number in numbers)
    return [f"{name} = (", *(f"    {literal}," for literal in literals), ")"]


def source() -> str:
    lines = ['"""Written by tools/fit_polynomials.py. Coefficients start at the lowest power."""']
    with mp.workdps(DIGITS):
        lines += ["", "# Constants, as sums of floats."]
        for name, numbers in constants():
            lines += assignment(name, numbers)
        for fit in fits():
            numerator, denominator, error = solve(fit)
            start, end = fit.interval
            summary = f"on [{start:.4g}, {end:.4g}], error {float(error):.1e}"
            lines += ["", f"# {fit.meaning}, {summary}.", *assignment(fit.name, numerator)]
            if fit.denominator_terms > 1:
                lines += assignment(f"{fit.name}_DENOMINATOR", denominator)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(source())
