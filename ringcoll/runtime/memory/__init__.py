"""The memory that a host's ranks share."""
