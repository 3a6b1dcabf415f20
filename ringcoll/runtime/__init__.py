"""Runs schedules on real ranks."""
