"""Kernels: plain Python functions that Numba turns into machine code.

`compiled` (load.py) gives a kernel's fast form. language.py has what a kernel is written with,
cache.py keeps the machine code, and compiler.py has build.py make it, in a process of its own.
So no rank imports Numba, which would cost each 0.6 s and 50 MB.
"""
