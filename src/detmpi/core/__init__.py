"""What every package builds on. Nothing here knows a method, a problem or MPI."""
