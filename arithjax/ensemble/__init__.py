"""The seed axis: vmap and sharding, hosts, and trees of parameters."""
