"""Set-up: what a step size needs to know of the smoothness matrices L_i and their mean L.

A rule is serial code on the server that calls a `Curvature` (base.py, models.py). That puts
questions to the clients (questions.py, answers.py), and caches each result with its cost
(costs.py). docs/methods.md defines the notation: top, reach, root and scale.
"""
