"""Units, tables and text files, as people write and read them."""
