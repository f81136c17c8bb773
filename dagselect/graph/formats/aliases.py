"""Aliases for names that a format cannot represent. `alias_of` stores the original name."""

import re
import unicodedata
from collections.abc import Callable
from urllib.parse import quote, unquote

from dagselect.errors import GraphError
from dagselect.graph.core.attributes import Attributes, sanitize_text
from dagselect.graph.core.builder import GraphBuilder

ALIAS_KEY = "alias_of"
# The first two are dagitty keywords; the others collide with JavaScript object properties.
_RESERVED_NAMES = {"node", "graph", "constructor", "toString", "valueOf", "__proto__"}


def apply_aliases(
    builder: GraphBuilder, is_identifier: Callable[[str], bool] | None = None
) -> GraphBuilder:
    """Return a graph in which each unrepresentable name is replaced by a unique alias.

    A format that cannot quote names passes `is_identifier`, and gets ASCII aliases.
    """
    unrepresentable = [
        name
        for name in builder.nodes
        if name in _RESERVED_NAMES
        or sanitize_text(name) != name
        or (is_identifier and not is_identifier(name))
    ]
    if not unrepresentable:
        return builder
    aliases = {name: name for name in builder.nodes}
    used_names = set(aliases)
    for name in unrepresentable:
        stem = re.sub(r"\W", "_", unicodedata.normalize("NFC", name))
        if is_identifier:
            stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"\W", "_", stem, flags=re.ASCII))
        alias = f"{stem}_{len(used_names)}"
        while alias in used_names:
            alias += "_"
        aliases[name] = alias
        used_names.add(alias)
    result = builder.relabel_nodes(aliases)
    for name in unrepresentable:
        result.nodes[aliases[name]][ALIAS_KEY] = quote(name)
    return result


def get_original_name(attributes: Attributes) -> str:
    return unquote(str(attributes[ALIAS_KEY]))


def resolve_aliases(builder: GraphBuilder) -> GraphBuilder:
    """Invert `apply_aliases`, consuming `builder`."""
    original_names = {
        name: get_original_name(attributes)
        for name, attributes in builder.nodes.items()
        if ALIAS_KEY in attributes
    }
    if not original_names:
        return builder
    for name in original_names:
        del builder.nodes[name][ALIAS_KEY]
    new_names = {name: original_names.get(name, name) for name in builder.nodes}
    if len(set(new_names.values())) < len(new_names):
        raise GraphError(f"[{ALIAS_KEY}] gives two variables the same name. Remove one.")
    return builder.relabel_nodes(new_names)
