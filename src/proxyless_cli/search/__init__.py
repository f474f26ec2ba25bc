"""The search: a supernet, an objective, the algorithms, and the final choice."""
