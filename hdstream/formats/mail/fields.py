"""Finds the evidence in a mail that is not prose: who sent it, by which way, and where it links to.

No header is read that another filter writes its verdict into.
"""

import re

from hdstream.formats.mail.headers import Headers, header_text

MAX_VALUES = 20  # of one field

_ADDRESS = re.compile(r"""(?<![^\s<>(),;:"])[^\s<>(),;:"@]++@([^\s<>(),;:"@]++)""")
_IN_BRACKETS = re.compile(r"<([^<>\s]++)>")
_DISPLAY_NAME = re.compile(r'"[^"]*+"')
_HOST = r"[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,8}"
_RELAY = re.compile(
    rf"\s*+from\s++(?:[\[(]?({_HOST}))?(?:[^\[;]{{0,200}}+\[(?:ipv6:)?([0-9a-f.:]{{3,45}}+)\])?", re.ASCII
)
_LINK = re.compile(rf"://(?:[^\s/@]{{0,100}}+@)?({_HOST})")
_BARE_LINK = re.compile(rf"www\.(?<![/.\w]www\.)({_HOST})")


def sender_fields(headers: Headers, received: list[str]) -> dict[str, str | list[str]]:
    """Returns the fields that come from a mail's headers."""
    fields: dict[str, str | list[str]] = {}
    for header, name in (("from", "from"), ("reply-to", "reply_to")):
        if "@" in (value := headers.get(header, "")):
            # A display name may be dressed up as another address. The real one comes last, in brackets.
            value = value[value.rfind("<") + 1 :] if "<" in value else _DISPLAY_NAME.sub("", value)
            if address := _ADDRESS.search(header_text(value).lower()):
                fields[name], fields[f"{name}_domain"] = address.group(0, 1)
    if "list-id" in headers and (value := header_text(headers["list-id"]).lower()):
        fields["list"] = (_IN_BRACKETS.findall(value) or [value])[-1]
    hops = filter(None, map(_RELAY.match, map(str.lower, received)))
    if relays := distinct([name for hop in hops for name in hop.groups() if name]):
        fields["relays"] = relays
    return fields


def link_domains(text: str) -> list[str]:
    """Returns the hosts of the web addresses in a text, without a leading "www."."""
    # A plain search skips text faster than a pattern does.
    hosts = _LINK.findall(text, first) if (first := text.find("://")) >= 0 else []
    hosts += _BARE_LINK.findall(text, first) if (first := text.find("www.")) >= 0 else []
    return distinct([host.lower().removeprefix("www.") for host in dict.fromkeys(hosts)])


def distinct(values: list[str]) -> list[str]:
    return list(dict.fromkeys(values))[:MAX_VALUES]
