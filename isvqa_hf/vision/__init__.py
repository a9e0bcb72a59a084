"""Photos to regions, and the store that keeps them."""
