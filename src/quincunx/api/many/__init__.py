"""Many independent fits, on any executor."""
