"""The best k from the fewest launches."""
