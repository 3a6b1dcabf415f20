"""The executor, which runs a step table."""
