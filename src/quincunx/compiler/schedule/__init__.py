"""Decides which nodes share a loop, in what order, and along which axis vectors lie."""
