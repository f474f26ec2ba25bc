"""Latency: measuring a device, storing what was measured, and predicting from it."""
