"""The JAX runtime, for one device or a mesh of them."""
