"""The one way in which every source queues, cancels and ends its requests."""
