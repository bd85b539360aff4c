"""A slice of the fuzzer's programs, and proof that the fuzzer can tell when code is wrong."""

import re
import signal
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.loops.machine import Effort
from quincunx.compiler.lowering.arithmetic import FUNCTIONS
from tests.compiler.agreement import assert_same
from tests.compiler.fuzzing import guards
from tests.compiler.fuzzing.comparison import Setting, check, compiled
from tests.compiler.fuzzing.processors import AVX512, PROCESSORS
from tests.compiler.fuzzing.programs import generate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The guards are Linux's.")

SEEDS = range(120)

# Runs one program, from a compiler that is spoilt in the way that the argument names.
STRAYING = """
import sys
import numpy as np
from quincunx.compiler.jaxpr.importer import trace
from quincunx.compiler.lowering.memory import Frame
from quincunx.compiler.lowering.places import Place
from tests.compiler.fuzzing import guards
from tests.compiler.fuzzing.comparison import compiled
from tests.compiler.fuzzing.processors import PROCESSORS

fault, load, temporary = sys.argv[1], Place.load, Frame.temporary
if fault in ("after", "before"):
    Place.load = lambda place, *args: load(place.moved(1 if fault == "after" else -1), *args)
if fault == "scratch":
    Frame.temporary = lambda frame, size, *args: temporary(frame, size - 4, *args)

x, processor = np.ones(100, np.float32), PROCESSORS["host"]
with guards.separate_temporaries() as sizes:
    binary, data = compiled(trace(lambda x: x * x * (x * x).sum(), x).jaxpr, [], processor.target)
guards.run(binary, data, [x], processor, fault != "before", sizes)
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_program_agrees_with_jax(seed):
    assert check(seed) != "refused by JAX"


@pytest.mark.parametrize("processor", ["sse2", "aarch64"])
def test_other_processors(processor):
    outcomes = {check(seed, Setting(processor, Effort.FULL, False)) for seed in range(6)}
    if outcomes == {"only compiled"}:
        pytest.skip("The code compiles, but this machine cannot run it.")
    assert outcomes == {"agreed"}


def test_code_for_avx512_compiles():
    for program in map(generate, range(10)):
        closed = trace(program.function(), *program.inputs).jaxpr
        assert compiled(closed, [], AVX512)[0].code.startswith(b"\x7fELF")


def test_an_unoptimised_choice_reads_only_its_scalar():
    """LLVM folded the load into a blend of 16 bytes, which crashed at the end of a page."""
    x, y, processor = np.array(1.0), np.array(3.0), PROCESSORS["host"]
    closed = trace(lambda x, y: jax.lax.select(x > 0, y, jnp.zeros(())), x, y).jaxpr
    binary, data = compiled(closed, [], replace(processor.target, effort=Effort.LEAST))
    assert guards.run(binary, data, [x, y], processor, at_ends=True) == [3.0]


def test_a_table_that_a_mapped_branch_reads_is_not_copied_for_each_row():
    def slopes(table, flags, places):
        def rows(table):
            def row(flag, place):
                return jax.lax.cond(flag, lambda: table[place] ** 2, lambda: 0.0)

            return jax.vmap(row)(flags, places)

        return jax.jvp(rows, [table], [table])[1]

    table, places = np.arange(3000.0), np.arange(3000)[::-1].copy()
    inputs, processor = [table, places % 3 == 0, places], PROCESSORS["host"]
    binary, data = compiled(trace(slopes, *inputs).jaxpr, [], processor.target)
    assert binary.scratch_bytes < 20 * table.nbytes
    (result,) = guards.run(binary, data, inputs, processor, at_ends=True)
    np.testing.assert_array_equal(result, np.where(places % 3 == 0, 2.0 * places**2, 0))


def test_a_zero_that_xla_drops_is_settled_by_eager_jax():
    assert check(17920).startswith("agreed")


@pytest.mark.parametrize("fault", ["none", "after", "before", "scratch"])
def test_the_guards_catch_one_stray_element(fault):
    status = subprocess.run([sys.executable, "-c", STRAYING, fault], check=False).returncode
    assert status == (0 if fault == "none" else -signal.SIGSEGV)


def test_a_wrong_sign_of_zero_is_caught(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "neg", lambda x: 0 - x)
    negating = (x for x in map(generate, range(2000)) if re.search("= -.* # float", x.source))
    with pytest.raises(AssertionError, match=r"is 0\.0, not -0\.0"):
        for program in (x for x in negating if x.style == "signed"):
            check(program.seed)


def test_a_seed_always_gives_the_same_program():
    first, second = generate(5), generate(5)
    assert first.source == second.source != generate(6).source
    assert_same(first.inputs, second.inputs)


def test_the_seeds_reach_every_kind_of_operation_and_value():
    programs = list(map(generate, SEEDS))
    sources = "".join(map(str, programs))
    kinds = "tensordot logsumexp where transpose reshape concatenate .add( .get( dynamic_update"
    kinds += " cumsum sort scan switch fori_loop vmap int8 [0] [1] [17] forward"
    assert [kind for kind in kinds.split() if kind not in sources] == []
    assert re.search("\n {8}v.* = lax.(scan|fori_loop)", sources)
    numbers = {str(number) for x in programs for array in x.inputs for number in np.unique(array)}
    assert {"nan", "inf", "-inf", "-0.0", str(2**31 - 1), str(-(2**31))} <= numbers
