"""Objectives: the values, gradients and smoothness of the clients on one rank.

A *problem* (base.py) declares what it needs, and holds the f_i of a rank's clients. catalogue.py
names the problems and their options. A *sample* is some clients, each with all of its rows or with
a *batch* of them.

A linear model (linear.py) is a *link*, which turns a row's products with x into its loss and its
*slope*, plus a *penalty*. A *kernel* evaluates it: in C, on the blocks that layout.py, slicing.py
and patterns.py make, or in SciPy, as that one's *twin*. intercept.py adds a constant to either.
"""
