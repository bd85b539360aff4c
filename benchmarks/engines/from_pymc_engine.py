"""The PyMC models, unchanged, through Quincunx."""

import pymc as pm

import quincunx as qx
from benchmarks.engines.quincunx_engine import sampler
from benchmarks.models.pymc_models import MODELS


def compile_model(name, data):
    with pm.Model() as model:
        MODELS[name](**data)
    return sampler(name, qx.from_pymc(model))
