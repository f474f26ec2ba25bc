"""Converting networks for a runtime, and timing them on it."""
