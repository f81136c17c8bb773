"""A reader of R scripts that evaluates them symbolically, without running any code."""
