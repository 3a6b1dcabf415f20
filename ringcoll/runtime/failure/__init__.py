"""Calls that stall and ranks that leave: finding the cause, telling every rank, and ending cleanly."""
