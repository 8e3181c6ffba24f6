"""The kinds of file that logs come in. Each turns a file into items, for the formats to read."""
