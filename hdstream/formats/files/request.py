"""Says what a file's reader is asked for, and carries back what it used and what it left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hdstream.formats.spelling import folded

Fields = Mapping[str, str | list[str]]
Examples = Iterator[tuple[str, str, Fields]]  # each row's text, its label or "", and its fields

NO_FIELDS: Fields = {}


class Condition(NamedTuple):
    """A column must have this value or, if `negated`, must not."""

    column: str
    value: str
    negated: bool = False


@dataclass(frozen=True)
class Columns:
    """How the user wants rows to be read. A text or label column that is left out is found by its usual name."""

    text: tuple[str, ...] = ()
    label: str | None = None
    fields: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    label_map: tuple[tuple[str, str], ...] = ()  # old and new labels; a blank new one drops the row
    mails_are_reports: bool = False  # whether a mail that passes on others stands for those

    @property
    def others(self) -> list[str]:
        """The columns that are needed beside the text and the label."""
        return list(dict.fromkeys([*self.fields, *(condition.column for condition in self.where)]))


@dataclass
class Account:
    """What was made of one file. It is complete once the file's last row has been read."""

    text_columns: list[str] = field(default_factory=list)
    label_column: str = ""
    unlabelled: int = 0
    unwanted: int = 0  # rows that did not meet the conditions
    mapped: Counter[str] = field(default_factory=Counter)  # rows by their old label, as the user spelt it


@dataclass(frozen=True)
class Request:
    """One reading of a file. If it is `labelled`, the file must have labels, though some rows may lack theirs."""

    columns: Columns
    labelled: bool
    on_progress: Callable[[int], None] | None = None
    account: Account = field(default_factory=Account)

    def select(self, values: Mapping[str, Sequence[str]]) -> Fields | None:
        """Returns a row's fields, or None if the row is not wanted. `values` holds each of `Columns.others`.

        A column must have one of the values that are asked of it, and none of those that are ruled out.
        """
        for column, (asked, ruled_out) in self._conditions.items():
            own = {folded(value.strip()) for value in values[column]} - {""} or {""}
            if own & ruled_out or (asked and not own & asked):
                self.account.unwanted += 1
                return None
        filled = {name: list(filter(None, map(str.strip, values[name]))) for name in self.columns.fields}
        return {name: each if len(each) > 1 else each[0] for name, each in filled.items() if each}

    @cached_property
    def _conditions(self) -> dict[str, tuple[set[str], set[str]]]:
        conditions: dict[str, tuple[set[str], set[str]]] = {}
        spellings: dict[str, str] = {}
        for column, value, negated in self.columns.where:
            spelt = spellings.setdefault(column.casefold(), column)
            asked, ruled_out = conditions.setdefault(spelt, (set(), set()))
            (ruled_out if negated else asked).add(folded(value.strip()))
        return conditions
