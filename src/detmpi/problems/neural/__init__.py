"""Neural networks: our own in NumPy, and users' PyTorch modules."""
