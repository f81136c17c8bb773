"""A layout as TikZ, which needs `\\usepackage{tikz}` and no library."""

from dagselect.rendering.graph_layout.geometry import Box, Link, Point
from dagselect.rendering.graph_layout.layout import Layout
from dagselect.rendering.graph_layout.style import DEFAULT_STYLE, GraphStyle, NodeStyle
from dagselect.rendering.latex import escape

_POINTS_PER_PIXEL = 0.75
# The text block of LaTeX's standard classes in points, less the height of a caption.
_MAX_WIDTH, _MAX_HEIGHT = 345, 500


def render_tikz(layout: Layout, style: GraphStyle = DEFAULT_STYLE) -> str:
    r"""Render `layout` as one `tikzpicture` that fits a page. Its nodes are named v1, v2, ...

    >>> from dagselect.rendering.graph_layout import compute_layout
    >>> print(render_tikz(compute_layout(["x", "y"], [("x", "y")])))
    \begin{tikzpicture}[...]
    ...
    \end{tikzpicture}
    """
    writer = _TikzWriter(layout)
    body = [writer.render_edge(link, *style.get_edge_stroke(link)) for link in layout.links]
    for number, (name, box) in enumerate(layout.boxes.items(), start=1):
        body.append(writer.render_node(f"v{number}", box, style.get_node_style(name)))
    return "\n".join(
        [
            r"\begin{tikzpicture}[x=1pt, y=-1pt, scale=1, transform shape, "
            r"every node/.style={align=center, inner sep=0pt, font=\sffamily\fontsize{10}{12}"
            r"\selectfont}]",
            *(rf"\definecolor{{{name}}}{{HTML}}{{{code}}}" for code, name in writer.colors.items()),
            *body,
            "\\end{tikzpicture}\n",
        ]
    )


class _TikzWriter:
    def __init__(self, layout: Layout) -> None:
        self.colors: dict[str, str] = {}
        self._origin = layout.left, layout.top
        # Scaling here, and not with TikZ's `scale`, keeps lengths below TeX's maximum dimension.
        self._scale = min(_POINTS_PER_PIXEL, _MAX_WIDTH / layout.width, _MAX_HEIGHT / layout.height)

    def render_edge(self, link: Link, color: str, line_width: float) -> str:
        color = self._register_color(color)
        path, current = self._format_point(link.start), link.start
        for segment in link.steps:
            end = self._format_point(segment[-1])
            if len(segment) == 1:
                path += f" -- {end}"
            else:
                first = self._format_point(_compute_cubic_control(current, segment[0]))
                second = self._format_point(_compute_cubic_control(segment[-1], segment[0]))
                path += f" .. controls {first} and {second} .. {end}"
            current = segment[-1]
        options = f"{color}, line width={line_width * self._scale:.2f}pt"
        options += ", dashed" * link.bidirected
        heads = [" -- ".join([*map(self._format_point, head), "cycle"]) for head in link.heads]
        return f"\\draw[{options}] {path};\n\\fill[{color}] {' '.join(heads)};"

    def render_node(self, identifier: str, box: Box, style: NodeStyle) -> str:
        options = [
            f"scale={self._scale / _POINTS_PER_PIXEL:.4f}",
            f"minimum width={box.width * _POINTS_PER_PIXEL:g}pt",
            f"minimum height={box.height * _POINTS_PER_PIXEL:g}pt",
            f"draw={self._register_color(style.border_color)}",
            f"fill={self._register_color(style.fill_color)}",
            f"text={self._register_color(style.text_color)}",
            f"line width={style.border_width * self._scale:.2f}pt",
            f"rounded corners={style.corner_radius * self._scale:.1f}pt",
            *["densely dashed"] * style.dashed,
            *["double"] * style.double_border,
        ]
        lines = [escape(line) for line in box.lines]
        if box.is_cluster:
            lines[0] = rf"\textbf{{{lines[0]}}}"
        text = r"\\".join(rf"\strut {line}" for line in lines)
        center = self._format_point((box.x, box.y))
        return rf"\node[{', '.join(options)}] ({identifier}) at {center} {{{text}}};"

    def _format_point(self, point: Point) -> str:
        x, y = ((point[axis] - self._origin[axis]) * self._scale for axis in (0, 1))
        return f"({x:.1f},{y:.1f})"

    def _register_color(self, color: str) -> str:
        return self.colors.setdefault(color[1:].upper(), f"dag{len(self.colors) + 1}")


def _compute_cubic_control(end: Point, quadratic_control: Point) -> Point:
    return (end[0] + 2 * quadratic_control[0]) / 3, (end[1] + 2 * quadratic_control[1]) / 3
