"""Tables with named or numbered columns: delimited text, Parquet, ARFF and data frames.

    delimited.py, frames.py  open a table, and show its names and first cells (table.py)
    roles.py                 decides from those and the options what each column is for
    conversion.py            turns the cells into rows of numbers
    totals.py                refuses a row of sums that would pass for data

What was decided is a `TableLayout`, which every job prints and stores.
"""
