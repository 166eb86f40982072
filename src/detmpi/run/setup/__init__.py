"""Set-up: all that a job does before its first round. `runs.py` calls the rest in turn."""
