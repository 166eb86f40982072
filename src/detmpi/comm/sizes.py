"""Sizes at which messages change their way. The report's model needs them too, and has no MPI."""

MOST_GATHERED = 2**26  # bytes that the server takes in at once during set-up
