"""Helpers that every layer shares: names, validation, formatting, files and jobs."""
