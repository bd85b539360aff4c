"""The NumPyro models, unchanged, through Quincunx."""

import quincunx as qx
from benchmarks.engines.quincunx_engine import sampler
from benchmarks.models.numpyro_models import MODELS


def compile_model(name, data):
    return sampler(name, qx.from_numpyro(MODELS[name], data))
