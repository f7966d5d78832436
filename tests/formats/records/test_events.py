"""Events as chat tools, help desks, change streams and several languages' libraries really write them."""

import json

import msgpack
import pytest

from hdstream.formats.records.reader import RecordReader

TEXT = "The parcel is late"


def text_of(value, *paths, record_format="json"):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    texts, problems = RecordReader(record_format, paths or ["text"]).read([value, value])
    assert texts[0] == texts[1]
    return problems.get(0) or texts[0]


@pytest.mark.parametrize(
    "other",
    [
        b"NaN",
        b"-Infinity",
        b"1e999",
        b"9" * 5000,
        rb'"\ud83d"',
        b'"\xff"',
        b'"\xed\xa0\xbd"',
        b'"a\tb\n"',
        b'{"\xff": 1}',
    ],
)
def test_nothing_in_an_unread_json_field_spoils_a_record(other):
    assert text_of(b'{"other": %s, "text": "%s"}' % (other, TEXT.encode())) == TEXT
    assert text_of(b'{"other": %s, "text": ["%s"]}' % (other, TEXT.encode()), "text[0]") == TEXT


@pytest.mark.parametrize(
    "other",
    [
        b"\xa1\xff",
        b"\xd4\x00\x00",
        b"\xd5\x07ab",
        b"\x81\x01\x02",
        b"\x81\x91\x01\x02",
        b"\x81\x80\xc0",
        msgpack.packb(msgpack.Timestamp(1 << 60)),
    ],
)
def test_nothing_in_an_unread_msgpack_field_spoils_a_record(other):
    for key in (b"\xa1a", b"\x07", b"\xc4\x01a"):
        assert text_of(b"\x82" + key + other + b"\xa4text" + msgpack.packb(TEXT), record_format="msgpack") == TEXT


def test_msgpack_with_bytes_for_strings_is_read():
    assert text_of(msgpack.packb({b"text": TEXT.encode()}), record_format="msgpack") == TEXT


@pytest.mark.timeout(5)
def test_msgpack_that_claims_more_than_it_holds_is_refused_quickly():
    claim = b"\xdd" + (4_000_000).to_bytes(4)
    assert text_of(claim * 1000 + bytes(4_000_000), record_format="msgpack") == "undecodable"


@pytest.mark.parametrize(
    "write",
    [
        lambda source: source.encode("utf-8-sig"),
        lambda source: source.encode("utf-16"),
        lambda source: source.encode("utf-16-le"),
        lambda source: source.encode() + bytes(40),
        lambda source: json.dumps(source).encode(),
        lambda source: source.replace("late", "late\\ud83d").encode(),
    ],
)
def test_json_is_read_however_it_was_written(write):
    assert text_of(write(json.dumps({"text": TEXT}))) == TEXT


def test_bad_bytes_in_the_text_itself_are_not_guessed_at():
    assert text_of(b'{"text": "caf\xe9"}') == text_of(b"\x81\xa4text\xa1\xe9", record_format="msgpack") == "undecodable"


def test_a_path_goes_on_into_json_in_a_string_and_through_dotnets_arrays():
    inner = json.dumps({"notes": [{"body": TEXT}]})
    assert text_of({"payload": json.dumps({"after": inner})}, "payload.after.notes[0].body") == TEXT
    assert text_of({"after": inner}, "after") == inner
    assert text_of({"after": "{no JSON"}, "after.body") == "no-text-field"
    assert text_of({"notes": {"$id": "2", "$values": [{"body": TEXT}]}}, "notes[*].body") == TEXT


@pytest.mark.parametrize("paths", [["title", "body"], ["title", "body", "absent[0]"]])
def test_debeziums_placeholder_is_not_text(paths):
    assert text_of({"title": TEXT, "body": "__debezium_unavailable_value"}, *paths) == TEXT
    assert text_of({"body": "__debezium_unavailable_value"}, *paths) == ""


def node(kind, *children, key="content"):
    return {"type": kind, key: [{"type": "text", "text": each} if isinstance(each, str) else each for each in children]}


MENTION = {"type": "mention", "attrs": {"id": "5b10", "text": "@Bo"}}
RICH_TEXTS = {
    "Jira": (
        node(
            "doc",
            node("paragraph", "Hi ", MENTION, {"type": "hardBreak"}, "un", "paid"),
            node(
                "table",
                node("tableRow", node("tableCell", node("paragraph", "a")), node("tableCell", node("paragraph", "b"))),
            ),
            {"type": "rule"},
            node("paragraph", {"type": "inlineCard", "attrs": {"url": "https://example.org"}}),
        ),
        "Hi @Bo\nunpaid\na\nb\nhttps://example.org",
    ),
    "a folded section": (node("expand", node("paragraph", "Log")) | {"attrs": {"title": "More"}}, "More\nLog"),
    "an empty Jira document": (node("doc"), ""),
    "Slack": (
        [
            {"type": "header", "text": {"type": "plain_text", "text": "Late"}},
            {"type": "divider"},
            {
                "type": "section",
                "fields": [{"type": "mrkdwn", "text": "Order"}, {"type": "mrkdwn", "text": "17"}],
                "accessory": {"type": "button", "text": {"type": "plain_text", "text": "Track"}, "value": "id-9"},
            },
            node(
                "rich_text",
                node("rich_text_section", "Sad ", {"type": "emoji", "name": "cry"}, key="elements"),
                key="elements",
            ),
        ],
        "Late\nOrder\n17\nTrack\nSad :cry:",
    ),
    "Slack's attachments": (
        [{"fallback": "x", "title": "Late", "fields": [{"title": "Order", "value": "17"}]}],
        "Late\nOrder\n17",
    ),
    "Telegram": (["The ", {"type": "bold", "text": "par"}, "cel is late"], TEXT),
    "any other object": ({"type": "user", "name": "Bo"}, "no-text-field"),
}


@pytest.mark.parametrize("name", RICH_TEXTS)
def test_rich_text_gives_all_its_text_in_order(name):
    tree, text = RICH_TEXTS[name]
    assert text_of({"text": tree}) == text_of(msgpack.packb({"text": tree}), record_format="msgpack") == text
