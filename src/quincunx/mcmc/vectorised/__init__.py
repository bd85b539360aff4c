"""Many chains in one device loop, which takes one batched gradient at each step."""
