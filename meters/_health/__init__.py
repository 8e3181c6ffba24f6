"""Rules that read a run's records one by one, in bounded memory, and say what has gone wrong."""
