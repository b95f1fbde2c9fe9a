"""CUDA sources, and the Python that turns a problem into a plan of launches."""
