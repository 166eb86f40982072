"""The optimisation methods: a file for each family, with its recursion and its step-size rules.

A *recursion* is a `Method` class: what one round does. A name that ends in `_i` holds a row for
each client of this rank. A *rule* finds the γ of the step D = γW from what curvature/ knows of L.
A scalar method has W = I, and its det- twin takes W from `--shape`. A *recipe* is all that a
method declares, built in or not; the rest of the package reads recipes, never names.
"""
