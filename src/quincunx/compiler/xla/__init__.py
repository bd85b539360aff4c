"""What programs need in order to run well on XLA, and above all on a GPU."""
