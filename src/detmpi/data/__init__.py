"""From a file, a folder, arrays or a generator to the shards of a rank's clients.

*Rows* are labelled rows as their file holds them, and a *source* adds where they came from. A
*reading* is the options that say how a file is read. A *dataset* is a source with its labels mapped
and its values scaled. A *partition* gives each row to a client, and *shards* are the rows of one
rank's clients. `load` is the way in.
"""
