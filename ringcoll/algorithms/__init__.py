"""The built-in algorithms. Each is one file here and one entry in `catalogue.py`."""
