"""The only package that talks to MPI. Importing `group` starts it."""
