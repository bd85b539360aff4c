"""The loop IR: explicit loops, loads, stores and vectors, and its translation to machine code."""
