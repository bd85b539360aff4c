"""One process's model, and the plate in which it has rows of its own."""

from typing import NamedTuple

from quincunx.density.flat import FlatModel
from quincunx.errors import ModelError
from quincunx.model.site import Plate
from quincunx.wording import quoted, suggestion


class Shard(NamedTuple):
    flat: FlatModel
    plate: Plate
    outside: tuple[str, ...]  # The sites that are not in the plate, and so count once.

    @classmethod
    def of(cls, flat: FlatModel, name: str) -> "Shard":
        if stepped := [piece.name for piece in flat.pieces if piece.is_discrete]:
            raise ModelError(
                f"Rows cannot be sharded, since the discrete sites {quoted(stepped)} take Gibbs "
                "steps. Shard the chains instead, with mcmc(..., shard_chains=True)."
            )
        around = flat.terms.plates
        plates = {x.name: x for own in around.values() for x in own}
        if not isinstance(name, str) or name not in plates:
            raise ModelError(
                f"The model has no site in a plate named {name!r}.{suggestion(name, plates)} Its "
                f"plates are: {quoted(plates) or 'none'}."
            )
        outside = (site for site, own in around.items() if all(x.name != name for x in own))
        return cls(flat, plates[name], tuple(outside))

    def check_is_divisible(self) -> None:
        """Raise unless the latent sites allow other processes to have more rows."""
        flat, plate = self.flat, f"plate {self.plate.name!r}"
        for name in flat.latent_names:
            place, is_summed = flat.terms.places[name], name in flat.marginal.summed_out
            if name not in self.outside and not is_summed:
                raise ModelError(
                    f"The latent {place} is inside {plate}, but processes share all their "
                    "parameters. Integrate it out, or move it to a plate of its own."
                )
            if name in self.outside and is_summed:
                raise ModelError(
                    f"The discrete {place} is outside {plate}, so summing it out would take the "
                    "rows of every process at once. Fit the model once for each of its values."
                )
        if not flat.dim:
            raise ModelError(
                f"Every latent site is inside {plate}, so the processes have nothing to share. "
                "Let each fit its own rows."
            )
        if self.plate.size < 2:
            raise ModelError(
                f"Each process needs two rows or more, but {plate} has {self.plate.size}."
            )
