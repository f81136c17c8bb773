"""Results that translate node indices into variable names and sentences."""
