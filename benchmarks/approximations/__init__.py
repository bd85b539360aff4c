"""Modes and approximations beside CmdStan's and NumPyro's.

Each engine's module has `ladders(problem, data)`, which returns a ladder for each of its settings,
and none if it lacks the method. A ladder is a sequence of ever more thorough runs. A run takes a
seed, and returns a function from a site's name to its mode, or to its draws along the first axis.
"""
