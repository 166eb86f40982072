"""How gradients become moves: optimisers with declared state, and the parts of a line search."""
