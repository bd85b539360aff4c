"""Compiles one random program with both compilers, and compares what they compute."""

import random
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax

from quincunx.compiler.binary import build
from quincunx.compiler.graph import views
from quincunx.compiler.graph.nodes import ARGUMENTS, DATA, Region
from quincunx.compiler.jaxpr.importer import import_jaxpr
from quincunx.compiler.loops.machine import Effort
from tests.compiler.agreement import EQUAL, IDENTICAL, Tolerance, assert_same, verifying
from tests.compiler.fuzzing import guards
from tests.compiler.fuzzing.processors import PROCESSORS
from tests.compiler.fuzzing.programs import generate
from tests.compiler.fuzzing.reference import on_xla, sensitivities, step_by_step

# About 2e-12 and 1e-4. Rounding errors grow through sums of thousands of terms.
TOLERANCES = {"float64": Tolerance(0, 1e4, 1e3), "float32": Tolerance(0, 1e3, 1e2)}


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
    layout = guards.separate_temporaries() if setting.separates_temporaries else nullcontext(())
    with layout as sizes:
        binary, data = compiled(traced.lojax.jaxpr, program.inputs[:count], target)
    if not processor.is_available:
        return "only compiled"
    arguments = program.inputs[count:]
    runs = [guards.run(binary, data, arguments, processor, ends, sizes) for ends in (True, False)]
    reference = on_xla(traced, program.inputs)
    expected, tolerances = reference(*program.inputs), _tolerances(program, traced.out_tree)
    try:
        _assert_close(runs, expected, tolerances)
    except AssertionError:
        if program.style != "smooth":
            # XLA may drop an added +0, which leaves a -0 that IEEE 754 would not.
            _assert_close(runs, step_by_step(traced, program.inputs), tolerances)
            return "agreed with eager JAX"
        # A loop may magnify rounding errors. Then XLA differs as much from itself.
        moves = sensitivities(reference, program.inputs)
        wider = [replace(x, absolute=x.absolute + 4 * move) for x, move in zip(tolerances, moves)]
        _assert_close(runs, expected, wider)
        return "ill conditioned"
    return "agreed"


def _tolerances(program, structure):
    """For each derivative, and then each value."""
    rounding = TOLERANCES["float32" if "float32" in str(program) else "float64"]
    for_values = {"signed": IDENTICAL, "exact": EQUAL, "smooth": rounding}[program.style]
    derivatives, values = (part.num_leaves for part in structure.children())
    return [rounding] * derivatives + [for_values] * values


def _assert_close(runs, expected, tolerances):
    for results in runs:
        for at, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert_same({at: ours}, {at: theirs}, tolerances[at])
