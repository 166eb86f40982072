"""Compressors: what a client's vector becomes on the wire, and how much noise that adds."""
