"""Reads the trees in which Jira, Slack and Telegram keep formatted text."""

from collections.abc import Iterator, Mapping

# The keys under which a node holds text or further nodes, in the order in which they show.
_CONTENT_KEYS = (
    "pretext",
    "title",
    "text",
    "value",
    "content",
    "elements",
    "fields",
    "blocks",
    "children",
    "accessory",
    "footer",
)
_CONTAINER_KEYS = ("content", "elements", "fields", "blocks", "children")
_ATTACHMENT_KEYS = ("fallback", "pretext", "blocks")  # Slack's attachments and messages may have no type
_LINES = ("mrkdwn", "plain_text", "markdown", "hardBreak", "image")


def is_rich(node: object) -> bool:
    """Tells whether a value is a node of rich text, or a list that has one."""
    if isinstance(node, list):
        return any(isinstance(item, Mapping) and is_rich(item) for item in node)
    if not isinstance(node, Mapping):
        return False
    if isinstance(node.get("type"), str):
        return any(key in node for key in ("text", "alt_text", *_CONTAINER_KEYS))
    return any(key in node for key in _ATTACHMENT_KEYS)


def rich_text(node: object) -> str:
    """Returns all the text of a tree, in order, with a line for each block."""
    return "\n".join(filter(str.strip, "".join(_pieces(node)).split("\n")))


def _pieces(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _pieces(item)
    elif isinstance(node, Mapping):
        keys = [key for key in _CONTENT_KEYS if node.get(key)]
        if "blocks" in keys and "text" in keys:  # the text only stands in for the blocks
            keys.remove("text")
        if "type" in node and "value" in keys:  # a button's value is for the program that gets the click
            keys.remove("value")
        is_inline = keys in ([], ["text"]) and not isinstance(node.get("text"), Mapping) and "type" in node
        edge = "" if is_inline and node["type"] not in _LINES else "\n"
        yield edge
        if isinstance(attributes := node.get("attrs"), Mapping) and attributes.get("title") and "content" in keys:
            yield f"{attributes['title']}\n"
        for key in keys:
            yield from _pieces(node[key])
            yield edge
        if not keys:
            yield _stand_in(node) + edge


def _stand_in(node: Mapping[str, object]) -> str:
    """Returns what shows for a node without text of its own, such as a mention, an emoji, a link or an image."""
    attributes = node.get("attrs")
    source = attributes if isinstance(attributes, Mapping) else node
    if node.get("type") == "emoji" and isinstance(node.get("name"), str):
        return f":{node['name']}:"
    shown = (source.get(key) for key in ("text", "shortName", "alt", "alt_text", "url", "fallback"))
    return next((each for each in shown if each and isinstance(each, str)), "")
