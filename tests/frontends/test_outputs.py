"""Nothing that a sandbox shows can act on the user's machine, and ordinary outputs still look right."""

import io
import re
import struct
import zlib

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.lib import pretty as ipython_pretty
from matplotlib.figure import Figure
from PIL import Image

from remote_kernel import ProviderError
from remote_kernel.outputs.bundles import safe_bundle
from remote_kernel.outputs.text import safe_text
from remote_kernel.practice.service import Reply
from remote_kernel.runner.display import pretty
from tests.support.helpers import forged
from tests.support.hostile_outputs import HOSTILE


def made_safe(mime, content):
    notices = []
    return safe_bundle({mime: content}, {}, notices)[0], notices


@pytest.mark.parametrize(("mime", "content"), HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_outputs_are_disarmed(mime, content):
    data, _ = made_safe(mime, content.replace("URL", "http://127.0.0.1:9/x") if isinstance(content, str) else content)
    text = "".join(data.values())
    markup = "".join(re.findall(r"<style>.*?</style>|<[^>]*>", re.sub(r'title="[^"]*"', "", text), re.DOTALL))
    assert set(data) <= {"text/html", "image/svg+xml"}
    assert not re.search(r"127\.0|sprung|<script|<iframe|position|commandlinker|/api", markup)
    assert not re.search(r"\\(style|href|bbox)", text)
    for selectors in re.findall(r"([^{}>]*)\{[^}]*display: none", markup):
        assert all(selector.strip().startswith(".sandbox-") for selector in selectors.split(","))


@pytest.mark.parametrize(("mime", "content"), [HOSTILE[0], HOSTILE[3], HOSTILE[5]])
def test_dropped_script_gets_a_notice(mime, content):
    assert "dropped" in made_safe(mime, content)[1][0]


def test_a_styled_table_keeps_its_colours_within_itself():
    styled = pd.DataFrame({"a": [1, 2]}).style.highlight_max(color="gold").set_uuid("u").to_html()
    (data, notices) = made_safe("text/html", styled)
    scope, target = re.search(r"\.(sandbox-\w+) #(\S+) \{ background-color: gold \}", data["text/html"]).groups()
    assert (
        f'class="{scope}"' in data["text/html"]
        and re.search(f'<td id="{target}"[^>]*>2<', data["text/html"])
        and not notices
    )


def test_a_plot_in_svg_keeps_every_shape():
    figure, drawing = Figure(), io.StringIO()
    figure.subplots().imshow([[1, 2]])
    figure.savefig(drawing, format="svg")
    data, notices = made_safe("image/svg+xml", drawing.getvalue())
    for part in ("<path", "<use", "<image", "clip-path", 'href="#', "data:image/png"):
        assert data["image/svg+xml"].count(part) == drawing.getvalue().count(part) > 0
    assert not notices


@pytest.mark.parametrize(
    ("mime", "content"),
    [
        ("text/markdown", "# Title\n*a* < b, [link](https://example.org), $\\frac{1}{2}$"),
        ("text/latex", "$\\displaystyle \\color{red}{\\left[\\begin{matrix}1 & 2\\end{matrix}\\right]}$"),
        ("text/html", "<p>C:\\style &amp; <b>more</b></p>"),
        ("application/json", {"a": [1, 2.5, None]}),
    ],
)
def test_harmless_outputs_pass_unchanged(mime, content):
    assert made_safe(mime, content) == ({mime: content}, [])


def test_only_colour_survives_of_terminal_escapes():
    text = "\x1b[31mred\x1b[0m\x1b]52;c;Y2xpcA==\x07\x1b[2J\x1b]8;;http://x\x1b\\link\x9b1m\x1bPq\x1b\\\r\x08\t\x07\x1b"
    assert safe_text(text) == "\x1b[31mred\x1b[0mlink1m\r\x08\t"


def png_claiming(width, height):
    picture = io.BytesIO()
    Image.new("1", (1, 1)).save(picture, "png")
    header = b"IHDR" + struct.pack(">II", width, height) + picture.getvalue()[24:29]
    return picture.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture.getvalue()[33:]


LAUGHS = "".join(f'<g id="g{n}">' + f'<use href="#g{n - 1}"/>' * 10 + "</g>" for n in range(1, 12))


@pytest.mark.parametrize(
    ("mime", "content"),
    [
        ("image/png", png_claiming(9_000, 9_000)),
        ("image/png", png_claiming(90_000, 90_000)),
        ("image/png", b"<svg onload=x>"),
        ("image/svg+xml", '<!DOCTYPE s [<!ENTITY a "aaaa">]><svg>&a;</svg>'),
        ("image/svg+xml", f"<svg>{LAUGHS}</svg>"),
        ("text/html", "<div>" * 500_000),
        ("text/html", "<div><!--</div>-->" * 1000),
    ],
    ids=range(7),
)
def test_bombs_are_refused(mime, content):
    data, notices = made_safe(mime, content)
    assert not data and "dropped" in notices[0]


@pytest.mark.parametrize(
    "fault",
    [
        lambda service, request: Reply(200, b" " * 50_000_000),
        lambda service, request: Reply(200, zlib.compress(b" " * 300_000_000, 1), {"Content-Encoding": "deflate"}),
        forged({"events": [{"kind": "stream", "stream": "stdout", "text": " " * 70_000_000}]}),
    ],
    ids=["endless", "compressed body", "compressed report"],
)
def test_oversized_replies_are_refused(sandbox, practice, fault):
    practice.misbehave("sandboxd", fault)
    with pytest.raises(ProviderError, match="did not end|unexpected shape"):
        sandbox().run("1")


class Lines:
    def __repr__(self):
        return "two\nlines"


leaves = st.integers() | st.text("ab", max_size=40) | st.none() | st.builds(Lines)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text("k", max_size=9), inner)
        | st.sets(st.integers())
    ),
    max_leaves=40,
)


@given(nested)
def test_plain_text_is_ipythons(value):
    assert pretty.pretty(value) == ipython_pretty.pretty(value)
