"""Moves the pages of a program's own arrays into its shared heap, where the host's other ranks can reach them."""
