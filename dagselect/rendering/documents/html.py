"""A document as one HTML file, which runs no script and fetches nothing."""

from html import escape

from dagselect.rendering.blocks import Picture, Table
from dagselect.rendering.documents.document import Document, DocumentElement, Illustration
from dagselect.rendering.html import to_html

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { max-width: 54em; margin: 2.5em auto; padding: 0 1.2em; color: #1d2127; background: #fff;
  font: 15px/1.5 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; overflow-wrap: break-word;
  print-color-adjust: exact; -webkit-print-color-adjust: exact }
h1 { font-size: 1.75em; line-height: 1.2 }
h2 { font-size: 1.25em; margin: 1.7em 0 .5em; padding-bottom: .15em; border-bottom: 1px solid #ccc }
h3, h4 { font-size: 1em; margin: 1.2em 0 .3em }
table { font-size: .9em; font-variant-numeric: tabular-nums; border-bottom: 1px solid #8a8f98 }
.scroll { overflow-x: auto }
ul { margin: .4em 0; padding-left: 1.4em }
pre { padding: .6em .8em; background: #f4f5f7; font-size: .85em }
figure { margin: 1em 0; text-align: center }
figcaption { font-size: .9em; color: #555b64; text-align: left }
h1, h2, h3, h4 { break-after: avoid }
figure, tr, li, p[style*="border-left"] { break-inside: avoid }
@page { margin: 18mm 16mm; @bottom-center { content: counter(page); font: 8pt sans-serif } }
@media print {
  body { max-width: none; margin: 0; padding: 0; font-size: 9.5pt }
  .scroll { overflow: visible }
  .short { break-inside: avoid }
  img { max-height: 125mm; object-fit: contain }
}
"""
_MAX_UNBROKEN_ROWS = 10


def render_html(document: Document) -> str:
    title = escape(document.title)
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
            *map(_render_element, document.elements),
            "</body>\n</html>\n",
        ]
    )


def _render_element(element: DocumentElement) -> str:
    if isinstance(element, Illustration):
        image = to_html([_to_picture(element)])
        return f"<figure>{image}<figcaption>{escape(element.caption)}</figcaption></figure>"
    if isinstance(element, Table):
        short_class = " short" * (len(element.rows) <= _MAX_UNBROKEN_ROWS)
        return f'<div class="scroll{short_class}">{to_html([element])}</div>'
    return to_html([element])


def _to_picture(illustration: Illustration) -> Picture:
    render_svg = illustration.render_svg or illustration.create_figure().svg
    return Picture(render_svg(), illustration.caption)
