"""Where Python enters the compiled code."""
