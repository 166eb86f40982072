"""Stopping and going on: checkpoints, what a resume may change, and saving after an error."""
