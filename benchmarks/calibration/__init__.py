"""Simulation-based calibration of the default sampler."""
