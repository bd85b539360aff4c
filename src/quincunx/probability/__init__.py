"""Constraints, transforms and distributions. Nothing here knows about models."""
