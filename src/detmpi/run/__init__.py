"""A job: many runs, from a `Config` to one result file.

The *plan* expands the options into runs. A *setting* is what decides an objective: the clients,
partition, seed and λ. *Set-up* finds every run's step before any training. The *recorder* keeps
the result, and only rank 0 has one.
"""
