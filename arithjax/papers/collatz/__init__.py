"""The decoder bottleneck in Collatz grokking."""
