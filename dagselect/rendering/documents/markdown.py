"""A document as one Markdown file. Images are PNG, since many viewers reject an embedded SVG."""

import base64

from dagselect.rendering.blocks import Heading
from dagselect.rendering.documents.document import Document, Illustration
from dagselect.rendering.markdown import escape, to_markdown


def render_markdown(document: Document) -> str:
    """Render `document` with the image data at the end, so that the source stays readable."""
    text, images = [to_markdown([Heading(document.title, 1)])], list[str]()
    for element in document.elements:
        if isinstance(element, Illustration):
            label, caption = f"figure-{len(images) + 1}", escape(element.caption)
            text.append(f"![Figure {len(images) + 1}][{label}]\n\n*{caption}*\n")
            data = base64.b64encode(element.render_png()[0]).decode()
            images.append(f"[{label}]: data:image/png;base64,{data}\n")
        else:
            text.append(to_markdown([element]))
    return "\n".join([*text, *images])
