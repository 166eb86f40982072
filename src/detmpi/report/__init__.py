"""Answers from result files, without MPI.

`analysis` reads results and gives plain data; `analysis.report.Report` holds all of it. `render`
turns that data into text, a page or figures, and `export` writes those to files.
"""
