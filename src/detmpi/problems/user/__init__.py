"""Objectives that users write."""
