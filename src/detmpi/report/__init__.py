"""Answers from result files. Never imports MPI.

A *track* is one run, reduced to what a report shows. An *entry* is one way of running a method:
it pools the tracks that differ only in seed or repeat, and is one row of a ranking and one line of
a chart. A *contest* holds the entries that minimise the same objective, and only these are ranked
against each other. A *mark* is a reason to read an entry's figures with care.

The *findings* are all that a report says, as plain data. A *view* is a table, a chart or a note,
described once for the terminal, the page and the figures. A *part* is a topic that adds findings
and views of its own, as timings do.
"""
