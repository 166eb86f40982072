"""Linear models. models.py defines them, links.py has their losses, and kernels.py evaluates them.

A kernel runs in C, on rows that blocks.py arranges, or else in SciPy (twin.py).
"""
