"""Where in the run each row is, and how long the run is."""
