"""Step sizes. The rules run on the server as serial code; `survey` asks the clients."""
