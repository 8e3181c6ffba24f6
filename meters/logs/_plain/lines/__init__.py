"""From lines to shapes, each with its numbers in arrays."""
