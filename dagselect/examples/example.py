"""A graph with a title and a description."""

from dagselect.graph import DAG, GraphBuilder
from dagselect.rendering.blocks import Block, Code, Heading, Paragraph, Picture
from dagselect.rendering.html import to_html
from dagselect.rendering.text import to_text


class Example(DAG):
    """A `DAG` with a `title` and a `story`. An edit returns a plain `DAG`, without them.

    Parameters
    ----------
    source : str, DAG or GraphBuilder
        The graph.
    title : str
        The heading that is displayed above the graph.
    story : str
        A description of the scenario. Whitespace is normalized.

    Examples
    --------
    >>> from dagselect import examples
    >>> examples.fork().title
    'The fork'
    """

    title: str
    story: str

    def __init__(self, source: str | DAG | GraphBuilder, title: str, story: str) -> None:
        super().__init__(source)
        vars(self).update(title=title, story=" ".join(story.split()))

    def __reduce__(self) -> tuple[type, tuple[GraphBuilder, str, str]]:
        return type(self), (self.to_builder(), self.title, self.story)

    def __repr__(self) -> str:
        return to_text([*self._build_story_blocks(), Code(super().__repr__())])

    def _repr_html_(self) -> str:
        return to_html([*self._build_story_blocks(), Picture(self.to_svg(), self.title)])

    def _build_story_blocks(self) -> list[Block]:
        return [Heading(self.title), Paragraph(self.story)]
