"""A matplotlib figure as a PGF picture.

Matplotlib's own PGF output runs LaTeX to measure text, and writes images to separate files.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path

from dagselect.rendering.latex import escape

_POINTS_PER_INCH = 72
_MAX_SIZE_INCHES = 6.6, 5.2
_OPERATORS = {Path.MOVETO: "m", Path.LINETO: "l", Path.CURVE4: "c"}
_ANCHORS = {"left": (0.0, "left,"), "center": (0.5, ""), "right": (1.0, "right,")}


def render_pgf(figure: Figure) -> str:
    r"""Render `figure` with PDF operators, which use far less TeX memory than PGF paths.

    >>> figure = Figure()
    >>> _ = figure.text(0.5, 0.5, "5%")
    >>> r"5\%" in render_pgf(figure)
    True
    """
    figure.set_size_inches(*np.minimum(figure.get_size_inches(), _MAX_SIZE_INCHES))
    figure.set_dpi(_POINTS_PER_INCH)
    FigureCanvasAgg(figure)
    renderer = _PgfRenderer(*figure.bbox.size)
    figure.draw(renderer)
    corner = f"\\pgfqpoint{{{renderer.width:.1f}bp}}{{{renderer.height:.1f}bp}}"
    return "\n".join(
        [
            "\\begin{pgfpicture}\\def\\shapes{\\csname pgfsys@invoke\\endcsname}",
            f"\\pgfpathrectangle{{\\pgfpointorigin}}{{{corner}}}",
            "\\pgfusepath{use as bounding box}",
            *renderer.lines,
            "\\end{pgfpicture}",
        ]
    )


class _PgfRenderer(RendererBase):
    def __init__(self, width: float, height: float) -> None:
        super().__init__()
        self.width, self.height = width, height
        self.lines: list[str] = []

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self.width, self.height

    def flipy(self) -> bool:
        return False

    def draw_path(
        self, gc: GraphicsContextBase, path: Any, transform: Any, rgbFace: Any = None
    ) -> None:
        if not (outline := _format_path(path, transform)):
            return
        state = []
        if (clip := gc.get_clip_rectangle()) is not None:
            state.append(f"{_format_numbers(clip.bounds)} re W n")
        if stroked := gc.get_linewidth() > 0 and gc.get_rgb()[3] > 0:
            dashes = gc.get_dashes()[1]
            pattern = "" if dashes is None else _format_numbers(dashes)
            state.append(
                f"{_format_color(gc.get_rgb())} RG {gc.get_linewidth():.2f} w [{pattern}] 0 d"
            )
        if filled := rgbFace is not None and (len(rgbFace) < 4 or rgbFace[3] > 0):
            state.append(f"{_format_color(rgbFace)} rg")
        paint = "B" if stroked and filled else "S" if stroked else "f" if filled else "n"
        self.lines.append("\n".join([f"\\shapes{{q {' '.join(state)}", *outline, f"{paint} Q}}"]))

    def draw_image(self, gc: Any, x: float, y: float, im: Any, transform: Any = None) -> None:
        """Draw runs of one color as rectangles. Row 0 of `im` is the bottom row."""
        for row, height in _find_runs(im):
            for column, width in _find_runs(im[row]):
                if (color := im[row, column] / 255)[3]:
                    box = _format_numbers([x + column, y + row, width, height])
                    self.lines.append(f"\\shapes{{q {_format_color(color)} rg {box} re f Q}}")

    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, ismath: Any = False,
        mtext: Any = None,
    ) -> None:  # fmt: skip
        if ismath:
            return super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        # TeX's glyph widths differ, so the text is anchored at its alignment point.
        fraction, anchor = _ANCHORS[mtext.get_ha() if mtext and not angle else "center"]
        offset = fraction * self.get_text_width_height_descent(s, prop, False)[0]
        x, y = x + offset * np.cos(np.radians(angle)), y + offset * np.sin(np.radians(angle))
        size, color = prop.get_size_in_points(), _format_color(gc.get_rgb()).replace(" ", ",")
        self.lines.append(
            f"\\pgftext[x={x:.1f}bp,y={y:.1f}bp,{anchor}base,rotate={angle:.1f}]"
            f"{{\\color[rgb]{{{color}}}\\sffamily\\fontsize{{{size:.0f}}}{{12}}\\selectfont "
            f"{escape(s)}}}"
        )
        return None


def _find_runs(values: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the length of each run of equal entries."""
    changes = (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
    boundaries = [0, *(np.flatnonzero(changes) + 1).tolist(), len(values)]
    return [(start, end - start) for start, end in pairwise(boundaries)]


def _format_path(path: Path, transform: Any) -> list[str]:
    operators, current = [], np.zeros(2)
    for points, code in path.iter_segments(transform):
        if code == Path.CURVE3:
            control, end = points[:2], points[2:]
            points = np.concatenate([(current + 2 * control) / 3, (end + 2 * control) / 3, end])
            code = Path.CURVE4
        operators.append(
            "h" if code == Path.CLOSEPOLY else f"{_format_numbers(points)} {_OPERATORS[code]}"
        )
        current = points[-2:]
    return [" ".join(operators[start : start + 8]) for start in range(0, len(operators), 8)]


def _format_numbers(values: Any) -> str:
    return " ".join(f"{value:.2f}".rstrip("0").rstrip(".") for value in values)


def _format_color(color: Any) -> str:
    """Format the RGB values of `color` composited over white."""
    alpha = color[3] if len(color) > 3 else 1
    return _format_numbers(1 - alpha * (1 - channel) for channel in color[:3])
