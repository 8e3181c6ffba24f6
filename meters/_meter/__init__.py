"""The two meters, and the parts that they are made of."""
