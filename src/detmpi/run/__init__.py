"""A job: many runs, from a `Config` to one result file. Start with job.py.

- plan.py expands the options into runs, each a `RunSpec`.
- setup/ deals out the data, builds the objectives and finds the steps.
- training.py takes one run through rounds/, and gives its `RunResult`.
- publisher.py has the results written, and resume/ goes on from them.
"""
