"""What the reader gives out: records, and an account of each shape."""
