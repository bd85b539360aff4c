"""Textbook log probabilities in mpmath, whose precision outlasts their cancellation."""

import mpmath as mp
import numpy as np


def times_log(count, probability):
    return count * mp.log(probability) if count else mp.mpf(0)


def log_factorial(count):
    return mp.loggamma(count + 1)


def log_multiset(count, concentration):
    return mp.loggamma(count + concentration) - mp.loggamma(concentration) - log_factorial(count)


def from_probs(p):
    """The chances of a success and of a failure."""
    return p, 1 - p


def from_logits(x):
    return 1 / (1 + mp.exp(-x)), 1 / (1 + mp.exp(x))


def softmax(logits):
    weights = np.array([mp.exp(x) for x in logits])
    return weights / weights.sum()


def poisson(k, rate):
    return times_log(k, rate) - rate - log_factorial(k)


def multinomial(counts, n, probs):
    return log_factorial(n) + sum(times_log(k, p) - log_factorial(k) for k, p in zip(counts, probs))


def binomial(k, n, success, failure):
    return multinomial([k, n - k], n, [success, failure])


def negative_binomial(k, r, success, failure):
    return log_multiset(k, r) + times_log(k, success) + times_log(r, failure)


def negative_binomial2(k, mean, r):
    return negative_binomial(k, r, mean / (mean + r), r / (mean + r))


def dirichlet_multinomial(counts, concentration, n):
    return sum(map(log_multiset, counts, concentration)) - log_multiset(n, sum(concentration))


def beta_binomial(k, a, b, n):
    return dirichlet_multinomial([k, n - k], [a, b], n)
