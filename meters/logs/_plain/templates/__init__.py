"""What each number of one shape is, by the words around it."""
