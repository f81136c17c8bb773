"""Readers that fill a `GraphBuilder`, and writers that serialize one."""
