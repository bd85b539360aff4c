"""Compares what the native back end computes with what JAX computes."""

from dataclasses import dataclass
from unittest.mock import patch

import jax
import numpy as np

from quincunx.compiler import binary
from quincunx.compiler.graph import inspect as graph
from quincunx.compiler.jit import jit
from quincunx.compiler.loops import inspect as loops
from quincunx.compiler.loops.machine import Target, host

AVX2 = Target(host().triple, "haswell", "+avx,+avx2,+fma")
HAS_AVX2 = {"+avx2", "+fma"} <= set(host().features.split(","))
TARGETS = [host(), AVX2] if HAS_AVX2 else [host()]


@dataclass(frozen=True)
class Tolerance:
    """The error allowed in finite floats, in multiples of their type's epsilon."""

    relative: float = 0  # To the element itself.
    overall: float = 0  # To the array's largest element, since the terms of a sum may cancel.
    absolute: float = 0

    def around(self, expected):
        info, sizes = np.finfo(expected.dtype), abs(expected.astype(np.float64))
        eps = float(info.eps)
        shared = self.overall * eps * sizes.max(initial=0) + self.absolute * eps
        # XLA flushes subnormal results to zero.
        return self.relative * eps * sizes + shared + float(info.smallest_normal)


IDENTICAL = None  # Down to the signs of zeros.
EQUAL = Tolerance()
ROUNDED = Tolerance(relative=16)
SUMMED = Tolerance(overall=64, absolute=16)


def verifying():
    """A context in which both verifiers check every program that is compiled."""
    lower = binary.lower

    def checked(region, vector_bytes):
        graph.verify(region.results)
        memory, symbols = lower(region, vector_bytes)
        loops.verify(memory.builder)
        return memory, symbols

    return patch.object(binary, "lower", checked)


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def whole(*shape, seed=0, dtype=np.float64):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def numbered(*shape, dtype=np.float64):
    """Distinct elements, so that any misplaced one shows."""
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def on_xla(function, *args):
    """JAX's result. Optimising the machine code would take most of the tests' time."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def assert_same(actual, expected, tolerance=IDENTICAL):
    """The same tree of types, shapes and values. Names every leaf that differs."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    problems = [
        f"result{jax.tree_util.keystr(path)}: {problem}"
        for (path, ours), theirs in zip(
            jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)
        )
        if (problem := _difference(ours, theirs, tolerance))
    ]
    if problems:
        raise AssertionError("\n".join(problems))


def assert_agrees(function, *args, tolerance=IDENTICAL, targets=(None,)):
    """The native back end gives JAX's result, call after call, and leaves its arguments alone."""
    originals = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, args)
    expected = on_xla(function, *originals)
    for target in targets:
        compiled, stage = jit(function, backend="native", target=target), "compiling"
        try:
            for call in ("first", "second"):
                stage = f"the results of the {call} call"
                assert_same(compiled(*args), expected, tolerance)
                stage = f"the arguments after the {call} call"
                assert_same(args, originals)
        except Exception as error:
            error.add_note(f"While checking {stage}, for {(target or host()).cpu}.")
            raise


def assert_all_agree(cases, *args, **options):
    """Checks named functions of the same arguments in one compilation."""
    assert cases

    def together(*args):
        return {name: case(*args) for name, case in cases.items()}

    try:
        assert_agrees(together, *args, **options)
    except Exception as error:
        failing = [name for name, case in cases.items() if _fails(case, args, options)]
        error.add_note(f"Cases that also fail when compiled alone: {failing}")
        raise


def with_gradient(function):
    """Adds the gradient of a weighted sum of the results, with respect to every argument."""

    def both(*args):
        results, pull_back = jax.vjp(function, *args)
        weights = jax.tree.map(lambda y: normal(*y.shape, seed=99, dtype=y.dtype), results)
        return {"value": results, "gradient": pull_back(weights)}

    return both


def _fails(case, args, options):
    try:
        assert_agrees(case, *args, **options)
    except Exception:
        return True
    return False


def _as_numpy(x):
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def _type(x):
    return f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else type(x).__name__


def _difference(actual, expected, tolerance):
    if _type(actual) != _type(expected):
        return f"has type {_type(actual)}, not {_type(expected)}"
    actual, expected = _as_numpy(actual), _as_numpy(expected)
    if expected.dtype == jax.dtypes.float0:
        return None
    wrong = np.argwhere(~_matches(np.atleast_1d(actual), np.atleast_1d(expected), tolerance))
    examples = [
        f"{at.tolist()} is {np.atleast_1d(actual)[*at]}, not {np.atleast_1d(expected)[*at]}"
        for at in wrong[:4]
    ]
    return f"{len(wrong)} of {expected.size} differ: {'; '.join(examples)}" if examples else None


def _matches(actual, expected, tolerance):
    if expected.dtype.kind == "b":
        return actual.view(np.uint8) == expected.view(np.uint8)  # True must be stored as 1.
    matches = actual == expected
    if expected.dtype.kind != "f":
        return matches
    if tolerance is IDENTICAL:
        matches &= np.signbit(actual) == np.signbit(expected)
    else:
        finite = np.isfinite(expected)
        errors = abs(actual[finite].astype(np.float64) - expected[finite])
        matches[finite] = errors <= tolerance.around(expected[finite])
    return matches | (np.isnan(actual) & np.isnan(expected))
