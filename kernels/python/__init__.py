"""Where Python enters the compiled code: reading and checking arguments, and holding references for the core."""
