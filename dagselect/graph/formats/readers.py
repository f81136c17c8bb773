"""Format detection for graph sources, and input of graph files."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from dagselect.errors import GraphError
from dagselect.graph.core.builder import MAX_EDGES, GraphBuilder, check_size, describe_partial_graph
from dagselect.graph.core.mixed_graph import MixedGraph
from dagselect.graph.formats.aliases import resolve_aliases
from dagselect.graph.formats.annotations import remove_open_relations
from dagselect.graph.formats.legacy import is_legacy_format, parse_legacy_format
from dagselect.graph.formats.lexer import DOT_GRAPH_TYPES, get_graph_type
from dagselect.graph.formats.mermaid import is_mermaid_format, parse_mermaid
from dagselect.graph.formats.model_strings import (
    is_bnlearn_format,
    is_tetrad_format,
    parse_bnlearn,
    parse_tetrad,
)
from dagselect.graph.formats.objects import convert_object, parse_gml
from dagselect.graph.formats.parser import parse_graph
from dagselect.graph.formats.r_scripts import is_r_script, parse_r_script
from dagselect.graph.formats.tiers import parse_with_tiers
from dagselect.utils.names import Names, find_closest_name

type GraphSource = (
    str | os.PathLike[str] | MixedGraph | GraphBuilder | Mapping[str, Names] | Iterable[object]
)

MAX_CHARACTERS = 10_000_000

_GML_HEADER = re.compile(r"\s*graph\s*\[\s*(directed\s+[01]|node\s*\[)")
_FILE_NAME = re.compile(r"[^\n{}<>\"]+\.(dag|dagitty|dot|gv|txt|r|rmd|qmd|mmd)", re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"^```+[ {]*(\w*)[^\n]*\n(.*?)(?:^```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE
)


def read_source(source: GraphSource, *, allow_partial: bool = False) -> GraphBuilder:
    """Convert any in-memory `source` to a builder. A builder is returned without copying.

    Unless `allow_partial` is true, a source that represents a class of DAGs raises `GraphError`.
    """
    if isinstance(source, GraphBuilder):
        builder = source
    elif isinstance(source, MixedGraph):
        builder = source.to_builder()
    elif isinstance(source, str):
        builder = parse_text(source, allow_partial=allow_partial)
    else:
        builder = convert_object(source)
    if not allow_partial:
        if reason := describe_partial_graph(builder):
            raise GraphError(reason)
        # A PDAG with no undirected edge is a DAG.
        builder.graph_type = ""
    return builder


def parse_text(text: str, *, allow_partial: bool = False, name: str | None = None) -> GraphBuilder:
    """Detect the format of `text` and parse it. `name` selects one graph of an R script."""
    check_size(len(text), MAX_CHARACTERS, "characters")
    check_size(text.count("->"), MAX_EDGES, "edges")
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    if _FILE_NAME.fullmatch(text):
        raise GraphError(f"{text!r} looks like a file name. Open it with read_dag({text!r}).")
    text = _extract_code_blocks(text)
    parse = partial(parse_graph, allow_partial=allow_partial)
    graph_type = get_graph_type(text)
    is_script = not graph_type and is_r_script(text)
    if name is not None and not is_script:
        raise GraphError("`name` selects a graph of an R script, and this is none. Omit `name`.")
    if is_mermaid_format(text):
        builder = parse_mermaid(text)
    elif graph_type in DOT_GRAPH_TYPES:
        builder = parse(text)
    elif is_script:
        builder = parse_r_script(text, partial(parse_text, allow_partial=allow_partial), name)
    elif is_tetrad_format(text):
        builder = parse_tetrad(text)
    elif is_bnlearn_format(text):
        builder = parse_bnlearn(text)
    elif is_legacy_format(text):
        builder = parse_legacy_format(text)
    elif _GML_HEADER.match(text):
        builder = parse_gml(text)
    else:
        builder = parse_with_tiers(text, parse)
    return resolve_aliases(remove_open_relations(builder))


def _extract_code_blocks(text: str) -> str:
    """Return the R chunks of a Markdown document with their line numbers, or its Mermaid graph."""
    blocks = list(_CODE_BLOCK.finditer(text)) if "```" in text else []
    script, offset = [], 0
    for block in blocks:
        if block[1].lower() == "r":
            script += ["\n" * text.count("\n", offset, block.start(2)), block[2]]
            offset = block.end(2)
    if is_r_script("".join(script)):
        return "".join(script)
    flowcharts = [block[2] for block in blocks if is_mermaid_format(block[2])]
    if len(flowcharts) > 1:
        raise GraphError(f"The document has {len(flowcharts)} flowcharts. Copy one to a file.")
    return flowcharts[0] if flowcharts else text


def read_graph_text(path: str | os.PathLike[str]) -> str:
    """Return the content of a UTF-8 graph file."""
    if "\n" in str(path) or "->" in str(path):
        raise GraphError("read_dag takes a file path. For graph text, use DAG(text).")
    file = Path(path).expanduser()
    encoding_message = f"{path} is not UTF-8 text. Save it as plain text with the encoding UTF-8."
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except FileNotFoundError:
        closest = find_closest_name(file.name, (entry.name for entry in file.parent.glob("*")))
        hint = f"Did you mean {closest!r}?" if closest else "Check the name and the directory."
        raise GraphError(f"There is no file {path}. {hint}") from None
    except OSError as error:
        raise GraphError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise GraphError(encoding_message) from None
    check_size(len(text), MAX_CHARACTERS, "characters")
    if "\0" in text:
        raise GraphError(encoding_message)
    if not text.strip():
        raise GraphError(f"{path} is empty. A graph file has one edge per line: x -> y.")
    return text
