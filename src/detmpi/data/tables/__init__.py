"""Tables: delimited text, Parquet, ARFF and data frames.

A *sample* is a table's first rows, as text. From it and the options, `roles` decides what each
column is for. The outcome is a *layout*, which every run prints and stores. `table` then turns the
cells into rows of numbers.
"""
