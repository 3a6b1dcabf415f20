"""Replays node faults against fabric designs: trace -> sources -> timeline -> designs -> replay -> plot."""
