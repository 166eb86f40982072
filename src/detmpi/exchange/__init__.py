"""How messages travel between the clients and the server."""
