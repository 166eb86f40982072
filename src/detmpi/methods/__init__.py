"""The optimisation methods: a file for each family, with its recursion and its step-size rules.

A `Method` (base.py) says what one round does, in calls of a `Network` (network.py). A name that
ends in `_i` holds a row for each client of this rank. A rule (rules.py) finds the γ of the step
D = γW from what curvature/ knows of L. A scalar method has W = I, and its det- form takes W from
`--shape`. To add a method, write its class with its traits (traits.py), and name it in
catalogue.py. Develop it as a plug-in first: --resume notices edits to plug-ins alone.
"""
