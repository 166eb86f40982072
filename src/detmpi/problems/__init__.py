"""Objectives: the values, gradients and smoothness of the clients on one rank.

base.py says what every problem offers, and catalogue.py names them and their options.
"""
