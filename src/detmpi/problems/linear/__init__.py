"""Linear models. models.py defines them, links.py has their losses, gradients.py evaluates them.

Whole clients are read from blocks (blocks.py), which are dense (dense.py) or sparse (sliced.py).
Batches are read from the rows as SciPy holds them (picked.py).
"""
