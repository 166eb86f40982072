"""Result files in, plain data out. Nothing here draws, formats a table or writes a file."""
