import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dagselect.errors import GraphError, OptionError, UnknownNameError
from dagselect.graph.dag import DAG

SVG = "{http://www.w3.org/2000/svg}"
NAMES = [
    "<script>alert(1)</script>",
    'R&D "x"',
    r"\input{secret}",
    "100% $x_1^2$",
    "[a]",
    "a\x00b",
    "体重",
]
SPECIAL_NAMES_DAG = DAG([(name, "y") for name in NAMES], latent=NAMES[0], selected=NAMES[1])


def find_nodes(svg):
    groups = ElementTree.fromstring(svg).findall(f"{SVG}g[@data-node]")
    return {group.get("data-node"): group for group in groups}


def test_svg_escapes_node_names():
    svg = SPECIAL_NAMES_DAG.to_svg()
    assert "<script" not in svg
    labels = [
        "".join(element.text for element in box.iter(f"{SVG}text"))
        for box in find_nodes(svg).values()
    ]
    assert {name.replace("\x00", " ") for name in NAMES} <= set(labels)


def test_each_role_and_severity_has_a_distinct_style():
    dag = DAG("a [treatment]; b [outcome]; c [latent]; d [selected]; e [adjusted]; f; g; h")
    styles = {
        tuple(
            tuple(rect.get(key) for key in ("fill", "rx", "stroke"))
            for rect in box.iter(f"{SVG}rect")
        )
        for box in find_nodes(dag.to_svg(tones={"f": "good", "g": "bad"})).values()
    }
    assert len(styles) == 8
    assert ">latent<" in dag.to_svg() and ">latent<" not in dag.to_svg(key=False)


def test_labels_replace_names_and_wrap():
    dag = DAG('digraph { a [label="Two\\nlines"]; b [label=<<i>R&amp;D</i>>] }').add_node("w " * 40)
    a, b, long = dag.layout().boxes.values()
    assert (a.lines, b.lines) == (("Two", "lines"), ("R&D",))
    assert long.width < 200 and " ".join(long.lines) == long.name.strip()


def test_highlighted_edges_accept_either_orientation():
    dag = DAG("a -> b; a <-> b")
    svg = dag.to_svg(lit=[("a", "b"), ("a", "<->", "b")])
    assert svg == dag.to_svg(lit=[("b", "<-", "a"), ("b", "<->", "a")]) != dag.to_svg()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"tones": {"c": "good"}}, UnknownNameError),
        ({"tones": {"a": '"><script>'}}, OptionError),
        ({"lit": [("b", "a")]}, GraphError),
        ({"direction": "up"}, OptionError),
    ],
)
def test_invalid_options_are_rejected(options, error):
    with pytest.raises(error):
        DAG("a -> b").to_svg(**options)


@pytest.mark.slow
def test_svg_rendering_loads_no_numerical_library():
    code = (
        "import sys; from dagselect import DAG; DAG('a -> b').to_svg();"
        "print({'numpy', 'pandas', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.slow
def test_tikz_compiles_and_fits_the_page(tmp_path):
    chain = DAG([(f"v{i}", f"v{i + 1}") for i in range(300)])
    pictures = [
        SPECIAL_NAMES_DAG.to_tikz(),
        DAG("a -> b <-> c; a -> c").to_tikz(),
        chain.to_tikz(),
        DAG().to_tikz(),
    ]
    body = "".join(rf"\noindent{picture}\par" + "\n" for picture in pictures)
    (tmp_path / "g.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{tikz}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "g.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not process.returncode and "Overfull" not in process.stdout, process.stdout[-1500:]
