"""Simulated scans: heads, what covers them, rooms, one renderer, and the faults of real sensors."""
