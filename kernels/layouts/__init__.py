"""The records that Python and the compiled code share. Importing these loads no compiler."""
