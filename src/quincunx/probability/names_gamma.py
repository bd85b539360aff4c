from quincunx.probability.families.beta import Beta, BetaProportion, Dirichlet
from quincunx.probability.families.gamma import Chi2, Gamma, InverseGamma

__all__: list[str] = ["Beta", "BetaProportion", "Chi2", "Dirichlet", "Gamma", "InverseGamma"]
