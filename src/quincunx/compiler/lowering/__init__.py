"""From the scheduled graph to the loop IR: memory, loops and arithmetic."""
