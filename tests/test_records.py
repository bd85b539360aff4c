import dataclasses

import jax
import numpy as np
import pytest

from quincunx.records import record, static


@record
class Particle:
    position: jax.Array
    mass: float = 1.0
    label: str = static(default="dust")

    def __post_init__(self):
        if self.position is None:
            raise ValueError("no position")


def test_static_fields_are_structure_and_the_rest_are_leaves():
    leaves, structure = jax.tree.flatten(Particle(2.0, 3.0))
    assert leaves == [2.0, 3.0]
    assert structure == jax.tree.structure(Particle(0.0, 0.0))
    assert structure != jax.tree.structure(Particle(2.0, 3.0, "rock"))


def test_passes_through_jit_and_grad():
    gradient = jax.jit(jax.grad(lambda p: p.mass * p.position**2))(Particle(2.0, 3.0, "rock"))
    assert (gradient.position, gradient.mass, gradient.label) == (12.0, 4.0, "rock")


def test_is_frozen_but_replaceable():
    particle = Particle(np.zeros(2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        particle.mass = 2.0
    assert dataclasses.replace(particle, mass=2.0).mass == 2.0


def test_rebuilding_skips_post_init():
    assert jax.tree.map(lambda _: None, Particle(1.0)).position is None


def test_paths_name_the_fields():
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(Particle(1.0))]
    assert paths == [".position", ".mass"]


def test_repr_lists_a_subclass_s_fields_unless_a_base_wrote_its_own():
    @record
    class Ion(Particle):
        charge: int = 1

    class Quiet:
        def __repr__(self):
            return "quiet"

    @record
    class Mouse(Quiet):
        size: float

    assert "charge=1" in repr(Ion(0.0))
    assert repr(Mouse(1.0)) == "quiet"
