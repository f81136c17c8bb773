"""Rendering of plain values as text, tables, plots, graph drawings and documents."""
