"""Choosing the moves for each discrete piece, and refusing those that no move can explore."""

import math
from collections.abc import Iterator

from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.clusters import Clusters
from quincunx.density.gibbs.conditionals import Conditional
from quincunx.density.gibbs.counts import ExactDraw, PriorDraws, Slices, Transfers
from quincunx.density.gibbs.joint import Exchanges, Rescalings, Ridge, WithTables
from quincunx.density.gibbs.mixtures import Compiler, find_mixture
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.restaurant import Restaurant
from quincunx.density.gibbs.seatings import OneByOne
from quincunx.density.gibbs.structure import Kind, Structure
from quincunx.density.gibbs.summands import sites_reading
from quincunx.density.latents import Piece
from quincunx.errors import ModelError

# Trying every value is no dearer than slices for this many values, or this many in all elements.
_FEW_VALUES = 16
_FEW_IN_ALL = 1024
_MOST_ON_A_RIDGE = 1000  # With more, the errors from rounding each count's share add up.


def plan(flat: FlatModel, compiler: Compiler) -> list[Move]:
    pieces = [piece for piece in flat.pieces if piece.size]
    structures = {piece: piece.structure for piece in pieces if piece.structure is not None}
    for piece, structure in structures.items():
        if reason := _refusal(flat, piece, structure):
            raise ModelError(f"{flat.terms.places[piece.name]} cannot be sampled: {reason}")

    moves = [
        x for name in flat.tables for x in _for_seating(flat, flat.terms.pieces[name], compiler)
    ]
    taken = {name for move in moves for name in move.takes_over}
    continuous = [piece for piece in pieces if not piece.is_discrete and piece.name not in taken]
    tangled = []  # Pieces that go one element at a time anyway.
    for piece, structure in structures.items():
        if structure.kind == Kind.TALLY:
            events = Conditional(flat.terms, piece, math.prod(structure.event_shape))
            moves += [PriorDraws(flat, events), *([Transfers(events)] if events.width > 1 else [])]
        elif structure.kind != Kind.SEATING:
            elements = Conditional(flat.terms, piece)
            moves += _for_elements(flat, elements, structure)
            moves += _with_continuous(flat, elements, continuous)
            tangled += [piece] if elements.rounds == elements.units else []
    if sum(piece.size for piece in tangled) > 1:
        moves.append(Exchanges(flat.terms, tangled))
    return moves


def _for_seating(flat: FlatModel, piece: Piece, compiler: Compiler) -> Iterator[Move]:
    restaurant = Restaurant(piece.name, piece.shape[-1], flat.tables[piece.name])
    mixture = find_mixture(flat.terms, restaurant, compiler)
    if mixture is not None:
        yield (clusters := Clusters(flat.terms, restaurant, mixture))
        own = [flat.terms.pieces[name] for name in clusters.takes_over]
        others = [x for x in flat.pieces if not (x.is_discrete or x in own or 0 in x.shape)]
        in_prior = _read_by(flat, mixture.of_tables.sites, others)
        rest = [piece for piece in others if piece not in in_prior]
        in_likelihood = _read_by(flat, mixture.of_customers.sites, rest)
        if own and (in_prior or in_likelihood):
            yield WithTables(flat.terms, restaurant, own, in_prior, in_likelihood)
    if not (mixture and mixture.is_exchangeable) and restaurant.size > 1:
        yield OneByOne(flat.terms, piece, restaurant)


def _read_by(flat: FlatModel, sites: list[str], pieces: list[Piece]) -> list[Piece]:
    return [x for x in pieces if set(sites).intersection(sites_reading(flat.terms, [x.name]))]


def _for_elements(flat: FlatModel, elements: Conditional, structure: Structure) -> list[Move]:
    piece, width = elements.piece, math.prod(structure.event_shape)
    low, high = piece.bounds
    is_few = high - low < max(_FEW_VALUES, _FEW_IN_ALL / elements.units)
    is_exact = is_few or (structure.kind == Kind.CATEGORIES and math.isfinite(high - low))
    local = ExactDraw(elements, range(int(low), int(high) + 1)) if is_exact else Slices(elements)
    if structure.kind != Kind.IRREGULAR:
        return [local]
    events = elements if width == 1 else Conditional(flat.terms, piece, width)
    # While its branch is not taken, a site must be free to leave its lattice.
    if isinstance(local, Slices) and not structure.is_in_branch:
        return [PriorDraws(flat, events, local)]
    return [PriorDraws(flat, events), local]


def _with_continuous(flat: FlatModel, elements: Conditional, continuous: list[Piece]) -> list[Move]:
    piece, (low, high) = elements.piece, elements.piece.bounds
    if high - low == 1 and elements.rounds == elements.units:
        return [
            Rescalings(flat.terms, piece, x) for x in continuous if x.shape == piece.shape != ()
        ]
    if high - low >= _FEW_VALUES and continuous and elements.units <= _MOST_ON_A_RIDGE:
        return [Ridge(flat.terms, piece, continuous)]
    return []


def _refusal(flat: FlatModel, piece: Piece, structure: Structure) -> str | None:
    if structure.kind == Kind.OPAQUE:
        return (
            "its support ties whole numbers together in a way that the sampler does not know, and "
            "its distribution has no draws to propose. Use a distribution that can be sampled."
        )
    if structure.kind in (Kind.TALLY, Kind.SEATING) and structure.is_in_branch:
        return (
            "a latent seating or vector of counts cannot be in a branch of cond. Sample it "
            "outside, and use it inside."
        )
    if structure.has_traced_total:
        for other in (x for x in flat.terms.pieces.values() if x.is_discrete and x != piece):
            if piece.name in sites_reading(flat.terms, [other.name]):
                return (
                    f"its total may depend on the latent site {other.name!r}, and neither could "
                    "change without the other. Sample the counts one by one, as Poisson or "
                    "Binomial sites, and compute the total or the last count from them."
                )
    return None
