"""Linear models, and the kernels that evaluate them."""
