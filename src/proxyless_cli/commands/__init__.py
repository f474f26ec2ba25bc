"""The commands. Each is a thin `execute(run)` over the rest of the package."""
