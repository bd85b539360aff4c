"""Simulation-based calibration: where true values rank among draws, and whether that is uniform."""
