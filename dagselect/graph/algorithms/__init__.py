"""Graph algorithms. They take and return node indices, and build no sentences."""
