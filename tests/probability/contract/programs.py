"""The compiled programs of a case. Each maps over rows, so all its examples share them."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from quincunx import checks
from quincunx.compiler.jit import jit

ROWS = 128
FLOAT32_LEVEL = 0.3137  # The probability whose quantile is checked in float32.


@cache
def _quick_xla():
    """Options without which XLA's compiler would take most of the suite's time."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    quicker = options | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=quicker)(1.0)
    except jax.errors.JaxRuntimeError:  # Later versions have only the one emitter.
        return options
    return quicker


class Programs:
    """Traced as in a fit, where an invalid parameter gives NaN. A gradient is a dictionary."""

    def __init__(self, case, backends):
        self.case, self.backends = case, backends
        self.first = case.distribution(case.examples[0].parameters)
        self.is_scalar = self.first.shape() == ()
        self.is_discrete = self.first.support.is_discrete
        self.has_pathwise_draws = case.pathwise and not self.is_discrete
        self.free = [name for name in case.examples[0].parameters if name not in case.whole]
        self._compiled = cache(self._compile)

    def evaluate(self, backend, parameters, values):
        """The log density, the tails and the moments. All but the last come with gradients."""
        values = np.array(values, float)

        def run(is_lower):
            return self._run(
                "_evaluate", backend, parameters, values, np.full(len(values), is_lower)
            )

        results = run(True)
        if self.is_scalar:
            results["log_cdf"], results["log_sf"] = results.pop("tail"), run(False)["tail"]
        return results

    def invert(self, backend, parameters, log_cdf, log_sf):
        return self._run("_invert", backend, parameters, log_cdf, log_sf)

    def draw(self, backend, parameters, weights):
        """One draw for each row of weights, and the gradient of its weighted sum."""
        return self._run("_draw", backend, parameters, np.arange(len(weights)), weights)

    def in_float32(self, parameters, values, seeds):
        with jax.enable_x64(False):
            parameters = {name: np.float32(value) for name, value in parameters.items()}
            return self._run("_everything", "native", parameters, np.float32(values), seeds)

    def float32_types(self):
        """The types of results from float32 arguments while 64-bit types are on."""
        example = self.case.examples[0]
        parameters = {name: np.float32(value) for name, value in example.parameters.items()}
        with checks.raising(False):
            return jax.eval_shape(self._everything, parameters, np.float32(example.inside[0]), 0)

    def _evaluate(self, parameters, value, is_lower):
        def tail(d, value):
            return jnp.where(is_lower, *d._checked_tails(value))  # `log_cdf` or `log_sf`.

        def score(d, value):
            return d.validated(for_density=True).log_prob(value)  # With a site's fewer checks.

        results = {"log_prob": self._with_gradient(score, parameters, value)}
        if self.is_scalar:
            results["tail"] = self._with_gradient(tail, parameters, value)
        if self.case.exact.moments:
            d = self.case.distribution(parameters)
            results["moments"] = d.mean, d.variance
        return results

    def _invert(self, parameters, log_cdf, log_sf):
        def quantile(d, _):
            return d.validated()._invert(log_cdf, log_sf)  # `icdf`, to any depth in both tails.

        if self.is_discrete:
            return quantile(self.case.distribution(parameters), None), {}
        return self._with_gradient(quantile, parameters, log_cdf)

    def _draw(self, parameters, seed, weights):
        def sample(free):
            return self.case.distribution(parameters | free).sample(jax.random.key(seed))

        if not self.has_pathwise_draws:
            return sample({}), {}
        draw, pull_back = jax.vjp(sample, {name: parameters[name] for name in self.free})
        return draw, pull_back(weights)[0]

    def _everything(self, parameters, value, seed):
        d = self.case.distribution(parameters)
        results = {"log_prob": d.log_prob(value), "draw": d.sample(jax.random.key(seed))}
        if self.is_scalar:
            results["log_cdf"], results["log_sf"] = d._checked_tails(value)
            results["icdf"] = d.icdf(np.float32(FLOAT32_LEVEL))
        if self.case.exact.moments:
            results["mean"], results["variance"] = d.mean, d.variance
        return results

    def _with_gradient(self, function, parameters, value):
        """The sum of `function(distribution, value)`, and its gradient in reverse mode."""

        def total(free):
            others = {name: x for name, x in free.items() if name != "value"}
            d = self.case.distribution(parameters | others)
            return jnp.sum(function(d, free.get("value", value)))

        free = {name: parameters[name] for name in self.free}
        return jax.value_and_grad(total)(free if self.is_discrete else free | {"value": value})

    def _compile(self, name, backend):
        if backend == "traced":
            return jax.jit(jax.vmap(getattr(self, name)))  # Both back ends reuse its trace.
        traced = self._compiled(name, "traced")
        if backend == "native":
            return jit(traced, backend="native")
        return jax.jit(lambda *arguments: traced(*arguments), compiler_options=_quick_xla())

    def _run(self, name, backend, parameters, *columns):
        count, program = len(columns[0]), self._compiled(name, backend)
        dtype = np.float64 if jax.enable_x64.value else np.float32
        repeated = {
            name: np.repeat(np.array(value, dtype)[None], ROWS, axis=0)
            for name, value in parameters.items()
        }
        with checks.raising(False):
            chunks = [
                program(
                    repeated, *(column[(start + np.arange(ROWS)) % count] for column in columns)
                )
                for start in range(0, count, ROWS)
            ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)
