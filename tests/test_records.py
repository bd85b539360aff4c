import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx import jit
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


class Shape:
    def __init__(self, scale, name="shape"):
        self.scale, self.name, self.parent = scale, name, None


@record
class Circle(Shape):
    def __init__(self, radius, scale=1.0):
        super().__init__(scale, "circle")
        self._radius, self.link, self.tags = radius, jnp.square, ["round", "flat"]

    @property
    def radius(self):
        return self.scale * self._radius

    @functools.cached_property
    def area(self):
        return len(self.tags) * self.link(self.radius)


@record
class Slotted:
    __slots__ = ("_radius", "unused")
    _radius: float

    def __init__(self, radius):
        self._radius = radius

    area = property(lambda self: 2 * self._radius**2)


def dataclass_with(**options):
    @record
    @dataclasses.dataclass(**options)
    class Disc:
        _radius: float
        name: str = "disc"
        power: int = dataclasses.field(default=2, metadata={"static": True})

        area = property(lambda self: len(self.name[: self.power]) * self._radius**self.power)

    return Disc


@record
class Annotated:
    _radius: float
    link: Callable = jnp.square

    area = property(lambda self: 2 * self.link(self._radius))


@record
class Base:
    area = property(lambda self: 2 * self._radius**2)


@record
class Derived(Base):
    def __init__(self, radius):
        self._radius = radius


KINDS = [dataclass_with(), dataclass_with(frozen=True), dataclass_with(slots=True)]


@pytest.mark.parametrize("cls", [*KINDS, Circle, Slotted, Annotated, Derived])
def test_any_kind_of_class_passes_through_transformations(cls):
    instance = cls(3.0)
    assert instance.area == 18  # Which a cached property must not carry into a trace.
    assert jit(jax.grad(lambda x: x.area))(instance)._radius == 12
    batch = jax.tree.map(lambda x: np.full(2, x), instance)
    assert jit(jax.vmap(lambda x: x.area))(batch).tolist() == [18, 18]


def test_an_existing_dataclass_keeps_its_equality_and_mutability():
    disc = KINDS[0](1.0)
    disc._radius = 2.0
    assert disc == KINDS[0](2.0)


def test_a_subclass_adds_fields_to_a_mutable_dataclass():
    @record
    class Ring(KINDS[0]):
        hole: float = 0.0

    assert jax.tree.leaves(Ring(2.0, hole=1.0)) == [2.0, 1.0]


def test_a_changed_label_is_a_changed_structure():
    count, circle = jit(lambda x: len(x.tags)), Circle(1.0)
    assert count(circle) == 2
    circle.tags.append("red")
    assert count(circle) == 3


def test_numbers_can_be_declared_static():
    @record(static_fields=["degree"])
    class Monomial:
        def __init__(self, degree, factor):
            self.degree, self.factor = degree, factor

    assert jax.eval_shape(lambda m: jnp.full(m.degree, m.factor), Monomial(3, 1.0)).shape == (3,)
