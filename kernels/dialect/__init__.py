"""The typed subset of Python in which the compiled code is written. `docs/core.md` gives its rules."""
