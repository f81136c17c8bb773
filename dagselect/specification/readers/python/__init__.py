"""A reader of Python scripts that evaluates them symbolically, without running any code."""
