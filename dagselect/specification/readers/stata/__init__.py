"""The reader for Stata do-files and single estimation commands."""
