"""Time implementations of an operator, having checked them."""
