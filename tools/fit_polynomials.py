"""Writes the coefficients of the compiler's elementary functions.

Run `python tools/fit_polynomials.py`. The fits are near-minimax: least squares at Chebyshev nodes,
reweighted by Lawson's rule. All arithmetic is mpmath's, so every machine writes the same file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "src/quincunx/compiler/elementary/coefficients.py"
FLOAT64, FLOAT32 = 53, 24
DIGITS = 100
NODES_PER_COEFFICIENT = 6  # Even, so that no node is at the centre, where some functions are 0 / 0.
REWEIGHTINGS = 10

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


def exp_and_log_fits() -> Iterator[Fit]:
    for suffix, bits, (exp_terms, log_terms, unit_terms) in (
        ("", FLOAT64, (10, 7, 9)),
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
        7,
        weight=lambda z: z * z / 2,
    )


def trigonometric_fits() -> Iterator[Fit]:
    yield Fit(
        "SIN",
        "(sin(r) - r) / r^3 in z = r^2",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        (0, 0.617),
        6,
        weight=lambda z: z / mp.sinc(mp.sqrt(z)),
    )
    yield Fit(
        "COS",
        "(cos(r) - 1) / r^2 in z = r^2",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        (0, 0.617),
        7,
        weight=lambda z: z / mp.cos(mp.sqrt(z)),
    )


def error_function_fits() -> Iterator[Fit]:
    def scaled_erfc(x: mpf) -> mpf:
        return mp.exp(x * x) * mp.erfc(x)

    def erfc_excess(u: mpf) -> mpf:
        x = 3 * u / (1 - u)
        return ((1 + 2 * x) * scaled_erfc(x) - 1) / u

    def inverse_ratio(w: mpf) -> mpf:
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x

    yield Fit(
        "ERF",
        "erf(x) / x - 1 in z = x^2",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        (0, 1),
        12,
        weight=lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    )
    yield Fit(
        "ERF_TAIL",
        "exp(x^2) erfc(x)",
        scaled_erfc,
        (1, 6),
        6,
        weight=lambda x: mp.exp(-x * x),
        denominator_terms=7,
    )
    yield Fit(
        "ERFC",
        "((1 + 2 x) exp(x^2) erfc(x) - 1) / u in u - 1/2, u = x / (x + 3)",
        lambda t: erfc_excess(t + 0.5),
        (-0.5, 0.402),
        22,
        weight=lambda t: t + 0.5,
    )
    yield Fit(
        "ERF_INV",
        "(erf_inv(x) / x - sqrt(pi) / 2) / w in w - 25/8",
        lambda t: (inverse_ratio(t + 3.125) - mp.sqrt(mp.pi) / 2) / (t + 3.125),
        (-3.125, 3.125),
        23,
        weight=lambda t: (t + 3.125) / inverse_ratio(t + 3.125),
    )
    yield Fit(
        "ERF_INV_TAIL",
        "erf_inv(x) / x - sqrt(w) in 1 / sqrt(w) - 9/32",
        lambda t: inverse_ratio((t + 0.28125) ** -2) - 1 / (t + 0.28125),
        (-0.115, 0.119),
        28,
        weight=lambda t: t + 0.28125,
    )


def gamma_fits() -> Iterator[Fit]:
    def lgamma_remainder(x: mpf) -> mpf:
        return (mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1) - stirling_offset()) * x

    def digamma_remainder(x: mpf) -> mpf:
        return (mp.log(x) - mp.digamma(x) - 1 / (2 * x)) * x**2

    root = digamma_root()
    yield Fit(
        "LGAMMA",
        "lgamma(x) / ((x - 1) (x - 2))",
        lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)),
        (0.5, 8),
        11,
        denominator_terms=12,
    )
    yield Fit(
        "LGAMMA_STIRLING",
        "x times the error of Stirling's formula, in 1 / x^2",
        lambda z: lgamma_remainder(1 / mp.sqrt(z)),
        (0, 1 / 64),
        5,
        weight=lambda z: mp.sqrt(z) / mp.loggamma(1 / mp.sqrt(z)),
    )
    yield Fit(
        "DIGAMMA",
        "x digamma(x) / (x - root)",
        lambda x: x * mp.digamma(x) / (x - root),
        (0, 8),
        10,
        denominator_terms=9,
    )
    yield Fit(
        "DIGAMMA_STIRLING",
        "x^2 (log(x) - 1 / (2 x) - digamma(x)) in 1 / x^2",
        lambda z: digamma_remainder(1 / mp.sqrt(z)),
        (0, 1 / 64),
        5,
        weight=lambda z: z / mp.digamma(1 / mp.sqrt(z)),
    )


def constants() -> Iterator[tuple[str, list[mpf]]]:
    yield "LOG_2", parts(mp.log(2), 2)
    yield "LOG_2_FLOAT32", parts(mp.log(2), 2, FLOAT32)
    yield "INVERSE_LOG_2", parts(1 / mp.log(2), 2)
    yield "TWO_THIRDS", parts(mpf(2) / 3, 2)
    yield "HALF_PI", parts(mp.pi / 2, 3)
    yield "HALF_ROOT_PI", parts(mp.sqrt(mp.pi) / 2, 1)
    yield "STIRLING_OFFSET", parts(stirling_offset(), 1)
    yield "DIGAMMA_ROOT", parts(digamma_root(), 2)


def stirling_offset() -> mpf:
    return (mp.log(2 * mp.pi) - 1) / 2


def digamma_root() -> mpf:
    return mp.findroot(mp.digamma, 1.5)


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
        equations = [[mp.fdot(row, column) for column in (*columns, values)] for row in weighted]
        scales, errors = assess(eliminate(equations, mp.prec))
        # The first errors of a ratio reflect its unknown denominator, not the hard places.
        if step >= 2:
            worst = max(errors)
            emphasis = [factor * error / worst for factor, error in zip(emphasis, errors)]
    solution = eliminate(equations, fit.bits)
    return solution[: fit.terms], [mpf(1), *solution[fit.terms :]], max(assess(solution)[1])


def eliminate(equations: list[list[mpf]], bits: int) -> list[mpf]:
    """Solves normal equations, each ending in its right-hand side, to `bits` bits.

    Later unknowns make up for the rounding of earlier ones.
    """
    if not equations:
        return []
    *others, (*known, pivot, side) = equations
    scaled = [entry / pivot for entry in (*known, side)]
    reduced = [
        [entry - factor * unit for entry, unit in zip((*head, last), scaled)]
        for *head, factor, last in others
    ]
    earlier = eliminate(reduced, bits)
    return [*earlier, rounded((side - mp.fdot(known, earlier)) / pivot, bits)]


def evaluate(coefficients: list[mpf], x: mpf) -> mpf:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def assignment(name: str, numbers: list[mpf]) -> list[str]:
    literals = (repr(float(number)).replace("e+", "e") for number in numbers)
    if len(numbers) == 1:
        return [f"{name} = {next(literals)}"]
    return [f"{name} = (", *(f"    {literal}," for literal in literals), ")"]


def source() -> str:
    lines = ['"""Written by tools/fit_polynomials.py. Coefficients start at the lowest power."""']
    with mp.workdps(DIGITS):
        lines += ["", "# Constants, as sums of floats."]
        for name, numbers in constants():
            lines += assignment(name, numbers)
        for fit in chain(
            exp_and_log_fits(), trigonometric_fits(), error_function_fits(), gamma_fits()
        ):
            numerator, denominator, error = solve(fit)
            start, end = fit.interval
            lines += ["", f"# {fit.meaning}"]
            lines += [f"# Fitted on [{start:.4g}, {end:.4g}], with error {float(error):.1e}."]
            lines += assignment(fit.name, numerator)
            if fit.denominator_terms > 1:
                lines += assignment(f"{fit.name}_DENOMINATOR", denominator)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(source())
