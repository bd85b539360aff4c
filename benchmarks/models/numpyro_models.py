"""The models in NumPyro: Quincunx's source, run with its imports pointing at NumPyro.

One source means that neither side can be favoured by the way a model is written.
"""

import importlib.util
import sys
from types import SimpleNamespace
from unittest import mock

import numpyro
from numpyro import distributions


def _half_student_t(df, scale):
    return distributions.FoldedDistribution(distributions.StudentT(df, 0.0, scale))


def _port(module_name):
    families = SimpleNamespace(**{"HalfStudentT": _half_student_t} | vars(distributions))
    stand_in = SimpleNamespace(**vars(numpyro) | {"distributions": families})
    spec = importlib.util.find_spec(module_name)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, quincunx=stand_in):
        spec.loader.exec_module(module)
    return module


MODELS = _port("benchmarks.models.quincunx_models").MODELS
