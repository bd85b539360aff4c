"""Choosing the moves for each discrete piece, and refusing those that no move can explore."""

import math
from collections.abc import Iterator

from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.clusters import Clusters
from quincunx.density.gibbs.conditionals import Conditional
from quincunx.density.gibbs.counts import ExactDraw, Exchanges, PriorDraws, Slices, Transfers
from quincunx.density.gibbs.mixtures import Compiler, find_mixture
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.restaurant import Restaurant
from quincunx.density.gibbs.seatings import OneByOne
from quincunx.density.gibbs.structure import Kind, Structure
from quincunx.density.gibbs.summands import Summands
from quincunx.density.latents import Piece
from quincunx.errors import ModelError

# Trying every value is no dearer than slices for this many values, or this many in all elements.
_FEW_VALUES = 16
_FEW_IN_ALL = 1024


def plan(flat: FlatModel, compiler: Compiler) -> Iterator[Move]:
    for piece in flat.pieces:
        if piece.structure is None or not math.prod(piece.shape):
            continue
        if reason := _refusal(flat, piece, piece.structure):
            raise ModelError(f"{flat.terms.places[piece.name]} cannot be sampled: {reason}")
        if piece.structure.kind == Kind.SEATING:
            yield from _for_seating(flat, piece, compiler)
        else:
            yield from _for_numbers(flat, piece, piece.structure)


def _for_seating(flat: FlatModel, piece: Piece, compiler: Compiler) -> Iterator[Move]:
    restaurant = Restaurant(piece.name, piece.shape[-1], flat.tables[piece.name])
    mixture = find_mixture(flat.terms, piece, restaurant.tables, compiler)
    if mixture is not None:
        yield Clusters(flat.terms, restaurant, mixture)
    if not (mixture and mixture.is_exchangeable) and restaurant.size > 1:
        yield OneByOne(flat.terms, piece, restaurant)


def _for_numbers(flat: FlatModel, piece: Piece, structure: Structure) -> Iterator[Move]:
    size, width = math.prod(piece.shape), math.prod(structure.event_shape)
    if structure.kind == Kind.TALLY:
        events = Conditional(flat.terms, piece, width)
        yield PriorDraws(flat, events)
        if width > 1:
            yield Transfers(events)
        return

    elements, (low, high) = Conditional(flat.terms, piece), piece.bounds
    count = high - low + 1
    is_few = structure.kind == Kind.CATEGORIES or count <= max(_FEW_VALUES, _FEW_IN_ALL / size)
    local = ExactDraw(elements, range(int(low), int(high) + 1)) if is_few else Slices(elements)
    if structure.kind != Kind.IRREGULAR:
        yield local
    else:
        events = elements if width == 1 else Conditional(flat.terms, piece, width)
        # While its branch is not taken, a site must be free to leave its lattice.
        if isinstance(local, Slices) and not structure.is_in_branch:
            yield PriorDraws(flat, events, local)
        else:
            yield from (PriorDraws(flat, events), local)
    if elements.rounds == size > 1:
        yield Exchanges(Conditional(flat.terms, piece, size))


def _refusal(flat: FlatModel, piece: Piece, structure: Structure) -> str | None:
    if structure.kind == Kind.OPAQUE:
        return (
            "its support ties whole numbers together in a way that the sampler does not know, and "
            "its distribution has no draws to propose. Use a distribution that can be sampled."
        )
    if structure.kind in (Kind.TALLY, Kind.SEATING) and structure.is_in_branch:
        return (
            "a latent seating or vector of counts cannot be in a branch of cond. Sample it outside, "
            "and use it inside."
        )
    if structure.has_traced_total:
        for other in (x for x in flat.terms.pieces.values() if x.is_discrete and x != piece):
            if piece.name in Summands(flat.terms, [other.name]).sites:
                return (
                    f"its total may depend on the latent site {other.name!r}, and neither could "
                    "change without the other. Sample the counts one by one, as Poisson or Binomial "
                    "sites, and compute the total or the last count from them."
                )
    return None
