"""Graph drawing: one layout, rendered as SVG, as TikZ, by matplotlib or by the widget."""

lazy from dagselect.rendering.graph_layout.figure import render_figure, render_image
lazy from dagselect.rendering.graph_layout.geometry import Box, Link
lazy from dagselect.rendering.graph_layout.layout import Layout, compute_layout
lazy from dagselect.rendering.graph_layout.style import GraphStyle
lazy from dagselect.rendering.graph_layout.svg import render_svg
lazy from dagselect.rendering.graph_layout.tikz import render_tikz

__all__ = [
    "Box",
    "GraphStyle",
    "Layout",
    "Link",
    "compute_layout",
    "render_figure",
    "render_image",
    "render_svg",
    "render_tikz",
]
