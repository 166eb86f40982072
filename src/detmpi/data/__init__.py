"""From a file, a folder, arrays or a generator to the shards of a rank's clients.

load.py       finds the data, and has readers/ or tables/ turn it into rows (rows.py)
dataset.py    maps the labels to a problem's targets, and scales the values
partition.py  says which client gets which rows
shards.py     holds those of one rank's clients, which is all that a problem sees
"""
