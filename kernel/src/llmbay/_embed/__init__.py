"""The second operation: texts in, one checked vector for each out."""
