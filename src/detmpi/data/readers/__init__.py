"""A reader for each kind of data. `files` picks the one for a file, and `folder` joins files."""
