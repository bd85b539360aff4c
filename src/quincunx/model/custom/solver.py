"""Finding the draws from the result, one equation at a time.

Each element of each node is tied to its operands by one equation. The solver uses an equation
either forwards, or backwards to find its one unknown operand, and never twice. The system is then
triangular, so the density is that of the draws times the slopes of the backward steps. Evidence
that finds no unused equation, or a draw whose parameters stay unknown, is a refusal.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from quincunx.model.custom import lossy, smooth
from quincunx.model.custom.evidence import Claim, are_alternatives, both, either, joined
from quincunx.model.custom.facts import Kind
from quincunx.model.custom.ledger import Ledger
from quincunx.model.custom.nodes import (
    Draw,
    Elementwise,
    Input,
    Moved,
    Node,
    Operation,
    Part,
    Refusal,
    Scan,
    Wrapped,
)
from quincunx.model.custom.recurrences import through_scan
from quincunx.model.custom.scoring import score_draw
from quincunx.probability.arrays import Numeric


def solve(ledger: Ledger, claims: Iterable[Claim], exits: Collection[Node] = ()) -> list[Claim]:
    """Enter the claims' terms in the ledger. Return the claims that reach the inputs in `exits`."""
    solver = _Solver(ledger, exits)
    for claim in claims:
        solver.arrive(claim)
    solver.run()
    reached = [_one_claim(claims) for claims in solver.ends.values() if claims]
    for claim in reached:
        if isinstance(claim.node, Draw):
            score_draw(ledger, claim.node, claim)
    return [claim for claim in reached if claim.node in exits]


class _Solver:
    def __init__(self, ledger: Ledger, exits: Collection[Node]) -> None:
        self._ledger, self._values, self._exits = ledger, ledger.values, exits
        self._waiting: list[Claim] = []
        self._solved_scans: set[Node] = set()
        self.ends: dict[Node, list[Claim]] = defaultdict(list)  # At draws and exits.

    def run(self) -> None:
        """Steps that lose information come last, in case an operand can be found exactly."""
        while self._waiting:
            if not (
                self._sweep(may_lose=False) or self._sweep(may_lose=True) or self._whole_step()
            ):
                raise Refusal(self._obstacle(self._waiting[0]))

    def arrive(self, claim: Claim) -> None:
        node = claim.node
        is_known = self._values.known_at(node, claim.indices)
        for known in claim.where(is_known):
            self._compare(known)
        for fresh in claim.where(~is_known):
            is_first = np.zeros(len(fresh.indices), bool)
            is_first[np.unique(fresh.indices, return_index=True)[1]] = True
            if not (is_first.all() or fresh.evidence.is_certain):
                raise _reuse(node)
            self._accept(*fresh.where(is_first))
            for repeated in fresh.where(~is_first):
                self._compare(repeated)

    def _accept(self, claim: Claim) -> None:
        node = claim.node
        is_count = isinstance(node, Draw) and self._ledger.facts[node].kind == Kind.DISCRETE
        if is_count or not node.is_float:
            lossy.refuse_singular(claim)
            claim = replace(claim, evidence=lossy.as_whole(self._ledger, claim.evidence))
        if isinstance(node, Draw) and self._ledger.facts[node].kind == Kind.IRREGULAR:
            lossy.refuse_singular(claim)
        if isinstance(node, Draw) or node in self._exits:
            while other := next((x for x in self.ends[node] if are_alternatives(x, claim)), None):
                self.ends[node].remove(other)
                claim = either(other, claim)
            self.ends[node].append(claim)
        else:
            self._waiting.append(claim)
        if claim.evidence.is_certain:
            self._values.learn(node, claim.indices, lossy.snapped_to_bounds(self._ledger, claim))

    def _compare(self, claim: Claim, known: Numeric = None) -> None:
        """Evidence on what is known already can only agree or not."""
        ledger, evidence = self._ledger, claim.evidence
        if evidence.is_exact is not False:
            if ledger.is_continuous(claim.node, claim.indices).any():
                raise _reuse(claim.node)
            lossy.refuse_singular(claim)
        known = (
            ledger.number_at(claim.node, claim.indices) if known is None else known.astype(float)
        )
        smooth.refuse_beyond_domain(ledger, claim, known, known)
        is_nan = jnp.isnan(known) | jnp.isnan(evidence.value)
        ledger.rule_out(~lossy.agrees(evidence, known) & ~is_nan, evidence.active)
        ledger.add(jnp.where(both(is_nan, evidence.active), np.nan, 0.0))

    def _sweep(self, *, may_lose: bool) -> bool:
        """Take each claim one step further if it can go. Return whether any could."""
        has_moved, claims, self._waiting = False, self._waiting, []
        for claim in claims:
            for result in self._step(claim, may_lose and not has_moved):
                if result.node is claim.node:
                    self._waiting.append(result)
                else:
                    has_moved = True
                    self.arrive(result)
        return has_moved or len(self._waiting) < len(claims)

    def _step(self, claim: Claim, may_lose: bool) -> list[Claim]:
        """The claims on operands, and any part of this one that must wait."""
        match node := claim.node:
            case Moved():
                routes = node.routes(claim.indices)
                return [replace(claim.only(chosen), node=x, indices=at) for x, chosen, at in routes]
            case Wrapped():
                return [claim.onto(node.written_out)]
            case Elementwise() if may_lose or node.name not in lossy.LOSSY or _only_widens(node):
                return self._elementwise_step(claim, node)
            case Operation(name="cumsum" | "cumprod"):
                return smooth.through_running_total(self._ledger, claim, node)
        return [claim]

    def _elementwise_step(self, claim: Claim, node: Elementwise) -> list[Claim]:
        ledger = self._ledger
        is_unknown = ~np.array([self._values.known_at(x, claim.indices) for x in node.operands])
        counts = is_unknown.sum(axis=0)
        for spent in claim.where(counts == 0):
            self._compare_with_operands(spent, node)
        results: list[Claim] = []
        if node.name == "select_n" and len(node.operands) == 3:
            for chosen in claim.where(~is_unknown[0] & (counts > 0)):
                results += lossy.through_branches(ledger, chosen, node)
            for shown in claim.where(is_unknown[0] & (counts == 1)):
                results += lossy.through_flag(ledger, shown, node)
            return results + claim.where(is_unknown[0] & (counts > 1))
        for position, is_sought in enumerate(is_unknown):
            for part in claim.where(is_sought & (counts == 1)):
                if node.name == "gate" and position == 0:
                    results.append(part.onto(node.operands[0]))
                elif node.name in lossy.LOSSY:
                    results += lossy.through_lossy(ledger, part, node, position)
                else:
                    results += smooth.through_elementwise(ledger, part, node, position)
        return results + claim.where(counts > 1)

    def _compare_with_operands(self, claim: Claim, node: Elementwise) -> None:
        """The operands were found by other ways while the claim waited."""
        operands = jnp.broadcast_arrays(*(self._values.at(x, claim.indices) for x in node.operands))
        self._compare(claim, node.apply(*operands))

    def _whole_step(self) -> bool:
        """Undo one scan or matrix product, which needs all the claims on it at once."""
        groups: dict[Node, list[Claim]] = defaultdict(list)
        for claim in self._waiting:
            groups[claim.node.operands[0] if isinstance(claim.node, Part) else claim.node].append(
                claim
            )
        refusals = []
        for node, claims in sorted(groups.items(), key=lambda group: group[0].serial):
            try:
                results = self._undo_whole(node, claims)
            except Refusal as refusal:  # Another step may yet supply what this one lacks.
                refusals.append(refusal)
                continue
            if results is not None:
                self._waiting = [claim for claim in self._waiting if claim not in claims]
                for result in results:
                    self.arrive(result)
                return True
        if refusals:
            raise refusals[0]
        return False

    def _undo_whole(self, node: Node, claims: list[Claim]) -> list[Claim] | None:
        nodes = dict.fromkeys(claim.node for claim in claims)
        by_node = [_one_claim([x for x in claims if x.node is own]) for own in nodes]
        if isinstance(node, Scan) and node not in self._solved_scans:
            results = through_scan(self._ledger, node, by_node, solve)
            self._solved_scans.add(node)
            return results
        if isinstance(node, Operation) and node.name == "dot_general":
            known = [self._values.is_known(x) for x in node.operands]
            if sum(known) == 1 and len(by_node[0].indices) == node.size:
                return smooth.through_matrix(self._ledger, by_node[0], node, known.index(False))
        return None

    def _obstacle(self, claim: Claim) -> str:
        node = claim.node
        if isinstance(node, Input):
            return "a scan's output depends on an earlier draw that the result does not reveal"
        if isinstance(node, Elementwise):
            return (
                f"{node.origin} has several random operands, which the result does not reveal "
                "one by one"
            )
        return f"{node.origin} cannot be undone"


def _only_widens(node: Elementwise) -> bool:
    return node.name == "convert_element_type" and (node.is_float or not node.operands[0].is_float)


def _one_claim(claims: list[Claim]) -> Claim:
    claim = joined(claims)
    if np.any(np.diff(claim.indices) == 0):
        raise _reuse(claim.node)
    return claim


def _reuse(node: Node) -> Refusal:
    source = "a scan's state" if isinstance(node, Input) else f"the value of {node.origin}"
    return Refusal(
        f"{source} decides several elements of the result, which are not independent. If each "
        "element of a parameter should have its own draws, pass param_ndims=0"
    )
