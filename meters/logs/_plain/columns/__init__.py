"""Named columns, and what only all their rows can tell: whose they are, and of which record type."""
