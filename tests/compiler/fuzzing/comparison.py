"""Compiles one random program with both compilers, and compares what they compute."""

import random
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from quincunx.compiler.binary import build
from quincunx.compiler.graph import views
from quincunx.compiler.graph.nodes import ARGUMENTS, DATA, Region
from quincunx.compiler.jaxpr.importer import import_jaxpr
from quincunx.compiler.loops.machine import Effort
from tests.compiler.agreement import EQUAL, IDENTICAL, Tolerance, assert_same, verifying
from tests.compiler.fuzzing import guards
from tests.compiler.fuzzing.processors import PROCESSORS
from tests.compiler.fuzzing.programs import generate

# About 2e-12 and 1e-4. Rounding errors grow through sums of thousands of terms.
TOLERANCES = {"float64": Tolerance(0, 1e4, 1e3), "float32": Tolerance(0, 1e3, 1e2)}

XLA_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",  # That library's extremes overlook NaN.
}
if jax.__version_info__ < (0, 11):
    XLA_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # The older ones take a quarter of the time.


class Setting(NamedTuple):
    processor: str
    effort: Effort
    separates_temporaries: bool


def setting_for(seed):
    choose = random.Random(f"setting {seed}").choices
    (processor,) = choose(["host", "wide", "sse2", "aarch64"], [55, 25, 18, 2])
    (effort,) = choose([Effort.FULL, Effort.LIGHT, Effort.LEAST], [30, 10, 60])
    return Setting(processor, effort, effort is Effort.LEAST and choose([True, False], [2, 1])[0])


def compiled(closed, given, target):
    """The binary and its data, of which the first are `given`. The cache is left out."""
    program = import_jaxpr(closed, len(given))
    data = [*given, *program.data[len(given) :]]
    parameters = [views.parameter(DATA, at, x.dtype, x.shape) for at, x in enumerate(data)]
    region = Region(ARGUMENTS, tuple(program.arguments), tuple(program.results))
    with verifying():
        return build(region, parameters, target), data


@jax.enable_x64(True)
def check(seed, setting=None):
    """Raises if the compilers disagree. Otherwise returns how far the comparison got."""
    program, setting = generate(seed), setting or setting_for(seed)
    try:
        return _compare(program, setting)
    except Exception as error:
        error.add_note(f"{setting}\n{program}")
        raise


def _compare(program, setting):
    processor, count = PROCESSORS[setting.processor], len(program.data)
    target = replace(processor.target, effort=setting.effort)
    try:
        traced = jax.jit(program.function(), keep_unused=True).trace(*program.inputs)
    except Exception as error:  # JAX 0.10 cannot differentiate `pad` in its fill value alone.
        print(f"JAX refused seed {program.seed}: {error!r:.200}")
        return "refused by JAX"
    with (
        guards.separate_temporaries() if setting.separates_temporaries else nullcontext(()) as sizes
    ):
        binary, data = compiled(traced.lojax.jaxpr, program.inputs[:count], target)
    if not processor.is_available:
        return "only compiled"
    # XLA's algebra loses NaN and the signs of zeros, but without it negative padding fails.
    skipped = {} if "lax.pad" in program.source else {"xla_disable_hlo_passes": "algsimp"}
    expected = traced.lower().compile(XLA_OPTIONS | skipped)(*program.inputs)
    expected = jax.tree.map(np.asarray, expected)

    rounding = TOLERANCES["float32" if "float32" in str(program) else "float64"]
    for_values = {"signed": IDENTICAL, "exact": EQUAL, "smooth": rounding}[program.style]
    for at_ends in (True, False):
        results = guards.run(binary, data, program.inputs[count:], processor, at_ends, sizes)
        actual = traced.out_tree.unflatten(results)
        for part, tolerance in (("values", for_values), ("derivatives", rounding)):
            assert_same({part: actual[part]}, {part: expected[part]}, tolerance)
    return "agreed"
