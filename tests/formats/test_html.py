import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream.formats.cleaning import strip_html
from hdstream.formats.html.visible import read_page


@pytest.mark.parametrize("text", ["a < b and c > d", "a<b and c>d", "Ann <me@example.com>", "Vec<a>  &amp;\n\n", ""])
def test_plain_text_is_not_taken_for_html(text):
    assert strip_html(text) == text


def test_html_becomes_what_a_browser_shows():
    page = """<!doctype html><title>T</title><script>if (a<b) x("</p>")</script><!-- <p>old</p> -->
        <div title="a>b">Ann <me@example.com> says
        1 < 2<br>so&nbsp;&#233;</div><table><tr><td>a<td>b</table><pre>c\nd</pre><img alt="A cat" src=x>"""
    assert strip_html(page) == "Ann <me@example.com> says 1 < 2\nso é\na b\nc\nd\nA cat"
    assert strip_html("One <b>line</b>\nAnother") == "One line\nAnother"


SHOWN = {
    "a size set by a font": '<div style="font-size:0"><font size=3>Seen</font></div>',
    "a size set again": '<div style="font-size:0"><div style="font-size:14px">Seen</div></div>',
    "a size set by a rule": '<style>.a b{font-size:9pt}</style><div class=a style="font-size:0"><b>Seen</b></div>',
    "visible again": '<p style="visibility:hidden">No<b style="visibility:visible">Seen</b></p>',
    "white on a colour": "<table bgcolor=navy><td><font color=white>Seen</font></table>",
    "white on an image": '<div style="background:#fff url(a.png);color:#fff">Seen</div>',
    "white on a rule's colour": "<style>.a td{background:#000}</style><table class=a><td style=color:#fff>Seen</table>",
    "a link in white text": "<font color=white><a href=x>Seen</a></font>",
    "after an implied end": "<p hidden>No<p>Seen",
    "after an item": "<ul><li hidden>No<li>Seen</ul>",
    "after a cell": "<table><tr><td hidden><b>No<td>Seen</table>",
    "after a void element": "<img hidden alt=No><br hidden>Seen",
    "after misnested formatting": "<font color=white><p>No</font>Seen",
    "hidden only on phones": "<style>@media (max-width:400px){.a{display:none}}</style><p class=a>Seen",
    "hidden only in Outlook": '<p style="mso-hide:all">Seen',
    "overruled": '<style>.a{display:none}</style><p class=a style="display:block">Seen',
    "in a head left open": "<html><head><title>No</title><p>Seen",
    "in a tag with a like name": "<xnoembed>Seen</xnoembed>",
    "no script runs": "<noscript>Seen</noscript>",
    "beside a tracking pixel": "<img width=1 height=1 alt=No>Seen",
}


@pytest.mark.parametrize("name", SHOWN)
def test_text_that_shows_is_never_taken_for_hidden(name):
    assert read_page(SHOWN[name]).text == "Seen"


SHEET = "<style>/* c */ .gone, #gone {display:none !important} @media screen {u.tiny {font-size:0}}</style>"
GONE = [
    *(f'<{tag} style="display:none">%s</{tag}>' for tag in ("div", "span", "x-y")),
    "<DIV STYLE='Display : NONE'>%s</DIV>",
    '<span style="dis\\70 lay:/**/&#110;one">%s</span>',
    "<div hidden>%s</div>",
    '<div class="a gone" style="display:block">%s</div>',
    "<span id=gone>%s</span>",
    '<span style="position:absolute;left:-9999px">%s</span>',
    "<template>%s</template>",
]
UNSEEN_WORDS = [
    *(f'<span style="{style}">%s</span>' for style in ("font-size:0", "font:0/0 a", "font-size:1px", "opacity:0")),
    *(f'<span style="color:{colour}">%s</span>' for colour in ("#FFF", "rgb(254, 254, 254)", "transparent")),
    '<span style="visibility:hidden">%s</span>',
    '<span style="max-height:0;overflow:hidden">%s</span>',
    '<span style="color:#123;background-color:#112233">%s</span>',
    "<font color=white>%s</font>",
    "<u class=tiny>%s</u>",
    *("<!-- %s -->", "<script>%s</script>", "<title>%s</title>", '<i title="%s"></i>'),
]
WORDS = st.text("abcé語", min_size=1, max_size=5)
INLINE = st.recursive(WORDS, lambda inner: inner.map("<b>{}</b>".format) | st.lists(inner, min_size=1).map(" ".join))
BLOCKS = st.recursive(
    INLINE,
    lambda inner: st.builds(
        str.format, st.sampled_from(["<div>{}</div>", "<table><td>{}</span></table>", "{}<br>"]), inner
    ),
)
HIDDEN = st.builds(str.__mod__, st.sampled_from(GONE), BLOCKS) | st.builds(
    str.__mod__, st.sampled_from(UNSEEN_WORDS), WORDS | WORDS.map("<b>{}</b>".format)
)
VISIBLE = WORDS | st.sampled_from([" ", "<br>", "<div>", "</div>", "<em>", "</em>", "<table><td>a</table>", "&amp;"])


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.tuples(VISIBLE, HIDDEN | st.just("")), max_size=8))
def test_hidden_html_never_changes_the_text(pieces):
    with_hidden = "".join(shown + hidden for shown, hidden in pieces)
    assert read_page(SHEET + with_hidden).text == read_page("".join(shown for shown, _ in pieces)).text


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "piece",
    [
        *("<ul><li>", "<b a=1><p>", "<b><div></b>", "<a ", ' ="<a y"', "<!--", "<", " ", "\n", "<a", "</x>", "9"),
        *(
            "<table><td>",
            "<style>a{",
            "<style>/*</style>",
            "<style>a,b c{color:red}</style>",
            "<script></",
            ":<blockquote>",
        ),
    ],
)
def test_hostile_html_is_quick(piece):
    assert strip_html("<p>Hi &#" + piece * (2_000_000 // len(piece))).startswith("Hi")
