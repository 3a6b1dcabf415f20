"""The loops that route, simulate and grow trees on a fabric. They are an image of their own."""
