"""A model's log density with as many discrete sites as possible summed out."""

from jax import Array

from quincunx.density.terms import Inputs, Terms


class Marginal:
    """Its methods take the values of every piece but those `summed_out`."""

    summed_out: tuple[str, ...]

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.summed_out = ()

    def log_density(self, inputs: Inputs) -> Array:
        return self._terms.total(inputs)

    def complete(self, inputs: Inputs, seed: Array) -> Inputs:
        """The inputs, with a draw of the others from their distribution given these."""
        return inputs
