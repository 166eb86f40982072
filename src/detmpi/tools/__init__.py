"""The commands that check a cluster, a network or a plug-in."""
