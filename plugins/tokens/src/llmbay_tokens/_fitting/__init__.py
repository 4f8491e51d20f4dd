"""Fit a history to a model's window, by the sizes that counting gives."""
