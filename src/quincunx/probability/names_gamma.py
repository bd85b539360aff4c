from quincunx.probability.families.beta import Beta, Dirichlet
from quincunx.probability.families.gamma import Gamma, InverseGamma

__all__: list[str] = ["Beta", "Dirichlet", "Gamma", "InverseGamma"]
