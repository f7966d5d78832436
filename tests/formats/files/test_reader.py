import gzip
import io
import json
import tracemalloc
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hdstream.errors import DataError
from hdstream.formats.files.reader import Columns, is_data_file, read_examples, read_texts, text_fields
from hdstream.formats.records.reader import RecordReader

EXAMPLES = [("Refund, please", "billing"), ('It says "no"\nand stops', "bugs")]
CSV = 'text,label\n"Refund, please",billing\n"It says ""no""\nand stops",bugs\n'
JSONL = "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in EXAMPLES)


def separated_by(separator):
    return CSV.replace(",l", separator + "l").replace(",b", separator + "b")


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def xlsx(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


ARRAY = json.dumps([{"text": text, "label": label} for text, label in EXAMPLES], indent=1)
SHEET = [("text", "label"), *EXAMPLES]
MBOX = "From a Mon Jan 1\nSubject: Win\n\n>From me\n\nFrom b Tue Jan 2\nContent-Type: text/html\n\n<p>Pills</p>\n"


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


SAME_EXAMPLES = {
    "clean.csv": CSV,
    "semicolons.csv": separated_by(";"),
    "pipes.csv": separated_by("|"),
    "tabs.tsv": separated_by("\t"),
    "spaces.csv": separated_by(", ").replace("billing", "billing "),
    "declared.csv": "sep=^\n" + separated_by("^"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "capitals.CSV": CSV.replace("text,label", " TEXT ,Category"),
    "titles.csv": "Description\nExported,May\n,\n\n" + CSV,
    "empty-rows.csv": CSV.replace("billing\n", "billing\n\n,\n , ,\n"),
    "empty-columns.csv": CSV.replace("label\n", "label,,\n").replace("billing\n", "billing,,\n"),
    "header-again.csv": CSV.replace("billing\n", "billing\ntext,label\n"),
    "packed.csv.GZ": gzip.compress(CSV.encode()),
    "clean.jsonl": JSONL,
    "windows.ndjson": "\ufeff" + JSONL.replace("\n", "\r\n \r\n").rstrip(),
    "capitals.jsonl": JSONL.replace('"text"', '" Text"', 1).replace('"bugs"', '" bugs "'),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": "\ufeff\r\n" + ARRAY,
    "array.json.gz": gzip.compress(ARRAY.encode()),
    "lines.json": JSONL,
    "wrapped.json": f'{{"records":{json.dumps(json.loads(ARRAY))}}}',
    "paged.json": json.dumps({"count": 2, "next": None, "tickets": json.loads(ARRAY), "end": True}, indent=2),
    "clean.xlsx": xlsx(SHEET),
    "later-sheet.xlsx": xlsx([("Notes",), ("Exported in May",)], SHEET, [("text", "label"), ("other", "x")]),
    "titles.xlsx": xlsx([("Export",), (), (None, " Text", "Category", "Notes"), *[(None, *row) for row in EXAMPLES]]),
    "escaped.xlsx": xlsx([[cell.replace("\n", "_x000A_") for cell in row] for row in SHEET]),
    "pandas.jsonl": JSONL.replace("}", ', "score": NaN, "limit": -Infinity, "note": "\\ud83d"}'),
    "pandas.json": ARRAY.replace("}", ', "score": NaN}').replace("please", "please\\ud83d"),
    "unlabelled.csv": CSV + "More, \n",
    "unlabelled.xlsx": xlsx([*SHEET, ("More",)]),
    "unlabelled.jsonl": JSONL + jsonl({"text": "More"}),
    "unlabelled-first.jsonl": jsonl({"text": "More"}) + JSONL,
    "unlabelled-nan.jsonl": JSONL + jsonl({"text": "More", "label": float("nan")}),
    "windows.xlsx": xlsx([[cell.replace("\n", "_x000D_\n") for cell in row] for row in SHEET]),
}


@pytest.mark.parametrize("name", SAME_EXAMPLES)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, name):
    path = save(name, SAME_EXAMPLES[name])
    assert is_data_file(path)
    assert list(read_examples(path)) == EXAMPLES
    assert [text for text in read_texts(path) if text != "More"] == [text for text, _ in EXAMPLES]


REFUSALS = {
    "no-labels.csv": ("text,label\nsecret, \n", "none of its rows has a label"),
    "stray-quotes.csv": ('text,label\na,ham\n"secret,ham\nb, c,ham\nsix 6",spam\n', "line 3: .*look like 3 rows"),
    "two-desks.csv": ("Summary,Issue Type,Team\nsecret,a,b\n", "'Issue Type', 'Team'.*--label-column"),
    "dutch.csv": (
        "Samenvatting,Sleutel,Id van het bovenliggende issue,Soort\nsecret,A-1,1,x\n",
        "'Samenvatting', 'Sleutel'",
    ),
    "strict.xlsx": (
        zipped("xl/workbook.xml", 'xmlns="http://purl.oclc.org/ooxml/spreadsheetml/main"'),
        "Strict Open XML",
    ),
    "short-row.csv": (CSV + "secret\n", "line 5: found 1 cell"),
    "bare-comma.csv": (CSV + "secret, too,bugs\n", "line 5: found 3 cell.*double quotes"),
    "shifted.csv": ("text,label,notes\nsecret, too,bugs,\n", "line 2: found 4 cell"),
    "shifted-into-padding.csv": ("text,label,,\nsecret, too,bugs,\n", "line 2: found 4 cell"),
    "open-quote.csv": ("Title\n" + CSV + '"secret,bugs\nmore,bugs\n', "line 6: .*not closed"),
    "open-label.csv": ('text,label\na,"bugs\nsecret,bugs"\n', "line 2: the label runs over"),
    "headerless.csv": ("my secret is out today,bugs\n", "no header row"),
    "other-names.csv": ("Export\nreview;stars\nsecret;5\n", "'review', 'stars'.*--text-column"),
    "no-label.csv": ("text,stars\nsecret,5\n", "'text', 'stars'.*--label-column"),
    "two-labels.csv": ("text,class,intent\nsecret,a,b\n", "'class', 'intent'.*--label-column"),
    "two-texts.csv": ("text,Text,label\nsecret,b,c\n", "'text', 'Text'.*--text-column"),
    "escape.csv": ("\x1b[2J" + "x" * 999 + ",label\nsecret,a\n", r"'\\x1b\[2Jx{36}'\.\.\."),
    "header-only.csv": ("text,label\n", "no rows"),
    "empty.csv": ("", "no rows"),
    "latin-1.csv": ("text,label\nsecret é,a\n".encode("latin-1"), "save it as UTF-8"),
    "utf-16.csv": (CSV.encode("utf-16"), "save it as UTF-8"),
    "utf-16-unmarked.csv": (CSV.encode("utf-16-le"), "save it as UTF-8"),
    "plain.csv.gz": (CSV, "not gzip"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "cut short"),
    "sheet.xls": (CSV, "unknown kind of file"),
    "renamed.xlsx": (CSV, "not an .xlsx workbook"),
    "bomb.xlsx": (zipped("xl/sharedStrings.xml", bytes(10_000_000)), "unpacks to 10,000,000 bytes"),
    "error-label.xlsx": (xlsx([*SHEET, ("secret", "#N/A")]), "formula error #N/A"),
    "no-label.xlsx": (xlsx([("Notes",)], [("text", "stars"), ("secret", 5)]), "'text', 'stars'.*--label-column"),
    "empty.xlsx": (xlsx(), "no rows"),
    "cut.json": ('[{"text": "secret"', "expected one array of objects"),
    "strings.json": ('[{"text": "a", "label": "a"}, "secret"]', "item 2: .*expected one array of objects"),
    "lost-label.json": ('[{"text": "secret"}]', "item 1: no label column"),
    "object-text.json": ('[{"text": {"a": "secret"}, "label": "a"}]', "item 1: .*holds an object"),
    "plain.txt": ("__label__a b\n\nsecret\n", "line 3: found 0 labels"),
    "two-labels.train": ("__label__a __label__b secret\n", "line 1: found 2 labels"),
    "one-mail.mbox": ("Subject: secret\n\nHello\n", "does not start with a 'From ' line"),
    "one.eml": ("Subject: secret\n\nHello\n", "has no label"),
    "empty.jsonl": ("\n", "no rows"),
    "malformed.jsonl": (JSONL + '\n{"text": "secret\n', "line 4: .*one whole object a line"),
    "array.jsonl": ('[\n{"text": "secret", "label": "a"}\n]', "line 1: found a JSON array"),
    "deep.jsonl": ('{"text": ' + "[" * 200_000, "line 1: .*nested too deeply"),
    "null-label.jsonl": (jsonl({"text": "secret", "label": None}), "none of its rows has a label"),
    "list-label.jsonl": (jsonl({"text": "a", "label": ["secret"]}), "line 1: 'label' holds an array"),
    "other-label.jsonl": (JSONL + jsonl({"text": "secret", "topic": "a"}), "line 3: .*different keys"),
    "other-text.jsonl": (JSONL + jsonl({"title": "secret", "label": "a"}), "line 3: .*different keys"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_doubtful_file_is_refused_with_its_cause_and_none_of_its_texts(save, name):
    content, cause = REFUSALS[name]
    with pytest.raises(DataError, match=f"{name}: .*{cause}") as refusal:
        list(read_examples(save(name, content)))
    assert "secret" not in str(refusal.value)


def test_a_missing_file_and_an_empty_folder_are_told_apart(tmp_path):
    with pytest.raises(DataError, match="No such file"):
        list(read_examples(tmp_path / "absent.csv"))
    with pytest.raises(DataError, match="no rows"):
        list(read_examples(tmp_path))


@pytest.mark.parametrize("name", ["a.txt", "a.train", "a.gz", "csv", "a.csv.zip"])
def test_other_suffixes_are_not_data_files(tmp_path, name):
    assert not is_data_file(tmp_path / name)


MAILS = {
    "mails.xlsx": xlsx(
        [("body", "Subject", "label", "team"), ("", "Hi", "a", "x"), ("There", "Hi", "a", "y"), ("", "", "a", "z")]
    ),
    "mails.csv": "body,Subject,label,team\n,Hi,a,x\nThere,Hi,a,y\n,,a,z\n",
    "mails.jsonl": jsonl(
        {"Subject": "Hi", "label": "a", "team": "x"},
        {"body": "There", "Subject": "Hi", "label": "a", "team": "y"},
        {"body": None, "Subject": "", "label": "a", "team": "z"},
    ),
}


@pytest.mark.parametrize("name", MAILS)
def test_text_columns_are_joined_in_order_without_the_empty_ones(save, name):
    path = save(name, MAILS[name])
    assert list(read_texts(path)) == ["Hi", "Hi\nThere", ""]
    assert list(read_examples(path, Columns(("BODY", "subject"), "Team"))) == [
        ("Hi", "x"),
        ("There\nHi", "y"),
        ("", "z"),
    ]


@pytest.mark.parametrize("name", MAILS)
def test_a_misspelt_text_column_is_not_hidden_by_a_good_one(save, name):
    with pytest.raises(DataError, match="looked for 'bdy'"):
        list(read_texts(save(name, MAILS[name]), Columns(("subject", "bdy"))))


@pytest.mark.parametrize("name", MAILS)
def test_text_fields_are_in_joining_order_as_the_file_spells_them(save, name):
    path = save(name, MAILS[name])
    assert text_fields(path, Columns()) == ("Subject", "body")
    assert text_fields(path, Columns(("BODY", "subject"))) == ("body", "Subject")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_training_and_routing_take_the_same_text_from_an_object(save, name):
    rows = [
        {"after": {"subject": "Hi", "notes": [{"text": "a"}, {"text": 1.5}], "team": "x"}, "a.b": ["c", True]},
        {"after": {"subject": None, "notes": [], "team": 7}},
    ]
    path = save(name, json.dumps(rows) if name == "a.json" else jsonl(*rows))
    columns = Columns(("after.subject", "after.notes[*].text", "a.b"), "after.team")
    assert list(read_examples(path, columns)) == [("Hi\na\n1.5\nc\ntrue", "x"), ("", "7")]
    routed, _ = RecordReader("json", text_fields(path, columns)).read([json.dumps(row).encode() for row in rows])
    assert routed == list(read_texts(path, columns))
    with pytest.raises(DataError, match=r"looked for 'after\.bdy'"):
        list(read_texts(path, Columns(("after.subject", "after.bdy"))))


def test_a_json_array_may_be_one_long_line_but_has_a_limit(save, monkeypatch):
    path = save("a.json", json.dumps([{"text": "x" * 1_000_000}] * 17))
    assert sum(1 for _ in read_texts(path)) == 17
    monkeypatch.setattr("hdstream.formats.files.json.MAX_ARRAY_CHARACTERS", 1_000)
    with pytest.raises(DataError, match=r"limit of 1,000 characters.*JSON Lines"):
        list(read_texts(path))


def test_numbers_in_a_sheet_read_as_they_show(save):
    path = save("a.xlsx", xlsx([("text", "label"), (0.1 + 0.2, 1.0), (0, False)]))
    assert list(read_examples(path)) == [("0.3", "1"), ("0", "FALSE")]


def test_a_fasttext_label_may_stand_anywhere_in_its_line(save):
    path = save("a.txt", "__label__billing Refund, please\r\n\nIt stops\t__label__bugs\n")
    assert list(read_examples(path)) == [("Refund, please", "billing"), ("It stops", "bugs")]
    assert text_fields(path, Columns()) == ()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Spam.v2.mbox", MBOX),
        ("Spam.v2.mbox", "\ufeff" + MBOX.replace("\n", "\r")),
        ("Spam.v2.MBOX.gz", gzip.compress(MBOX.replace("\n", "\r\n").encode())),
    ],
)
def test_an_mbox_is_labelled_by_its_name(save, name, content):
    assert list(read_examples(save(name, content))) == [("Win\nFrom me", "Spam.v2"), ("Pills", "Spam.v2")]


def test_a_folder_is_labelled_by_its_subfolders_and_mailboxes(save, tmp_path):
    save("spam.mbox", MBOX)
    save("ham/b.txt", "Lunch?\r\nAt one\r\n")
    save("ham/a/may.eml", "Subject: Hi\n\nThere")
    for hidden in (".DS_Store", "ham/.b.txt.swp", ".git/config"):
        save(hidden, b"\xff")
    assert list(read_examples(tmp_path)) == [
        ("Hi\nThere", "ham"),
        ("Lunch?\nAt one", "ham"),
        ("Win\nFrom me", "spam"),
        ("Pills", "spam"),
    ]
    assert list(read_texts(tmp_path / "ham")) == ["Hi\nThere", "Lunch?\nAt one"]
    assert text_fields(tmp_path, Columns()) == ()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.txt", "has no label"), ("ham/a.pdf", "unknown kind"), ("ham/a.txt", "not UTF-8"), ("spam/.keep", "is empty")],
)
def test_nothing_in_a_folder_is_passed_over_in_silence(save, tmp_path, name, cause):
    save("ham/good.txt", "Hello")
    save(name, b"\xff")
    with pytest.raises(DataError, match=cause):
        list(read_examples(tmp_path))


def test_a_folder_that_links_to_itself_is_refused(save, tmp_path):
    (save("ham/a.txt", "Hello").parent / "loop").symlink_to(tmp_path / "ham")
    with pytest.raises(DataError, match="link to a folder above"):
        list(read_examples(tmp_path))


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(at=st.integers(0, 900), junk=st.binary(max_size=4))
def test_a_damaged_sheet_gives_rows_or_a_data_error(save, at, junk):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(SAME_EXAMPLES["clean.xlsx"])) as whole, zipfile.ZipFile(file, "w") as damaged:
        for name in whole.namelist():
            part = whole.read(name)
            damaged.writestr(name, part[:at] + junk + part[at + 1 :] if name.endswith("sheet2.xml") else part)
    with suppress(DataError):
        assert list(read_examples(save("a.xlsx", file.getvalue())))


def test_integer_and_boolean_labels_keep_their_json_spelling(save):
    path = save("a.jsonl", jsonl(*({"text": "a", "label": label} for label in (0, -7, False))))
    assert [label for _, label in read_examples(path)] == ["0", "-7", "false"]


def test_texts_need_no_label_column(save):
    assert list(read_texts(save("a.csv", "Export\ntext\na; b\ntext\n"))) == ["a; b", "text"]
    assert list(read_texts(save("a.jsonl", jsonl({"text": "a"})))) == ["a"]


def test_an_empty_extra_cell_passes_only_where_it_cannot_hide_a_split_text(save):
    path = save("a.csv", "text,label\nHello,there,\n")
    assert list(read_examples(path)) == [("Hello", "there")]
    with pytest.raises(DataError, match="line 2: found 3 cell"):
        list(read_texts(path))


def test_a_title_that_could_be_the_header_is_not_guessed_at(save):
    with pytest.raises(DataError, match="line 1 and line 2 could each be the header"):
        list(read_texts(save("a.csv", "Description\nid;text\n1;a\n")))


def test_a_very_long_text_is_read_whole(save):
    text = "word\n" * 400_000
    assert list(read_texts(save("a.csv", f'text,label\n"{text}",a\n'))) == [text]


@pytest.mark.parametrize(
    ("name", "start", "piece"), [("a.jsonl", "\n", "x" * 100), ("a.csv", 'text,label\n"', "x" * 96 + '\n","')]
)
def test_a_row_over_the_limit_is_refused(save, name, start, piece):
    with pytest.raises(DataError, match="line 2: the row is longer than the limit"):
        list(read_examples(save(name, start + piece * 170_000)))


@pytest.mark.parametrize(
    ("name", "start", "row"), [("a.csv", "text,label\n", "{},a\n"), ("a.jsonl", "", '{{"text":"{}","label":"a"}}\n')]
)
def test_a_large_file_streams_and_reports_progress(save, name, start, row):
    path = save(name, start + row.format("x" * 1_000) * 10_000)
    progress = []
    tracemalloc.start()
    rows = sum(1 for _ in read_examples(path, on_progress=progress.append))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 10_000
    assert peak_bytes < 2_000_000
    assert 1 < len(progress) < 1_000
    assert progress == sorted(progress)
    assert progress[-1] == path.stat().st_size


PIECES = [b"text", b"label", b"sep=", b'{"text":', b',"label":', b"1.5", *(bytes([byte]) for byte in b'",;\t\r\n []}1')]


@settings(
    derandomize=True, max_examples=500, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    name=st.sampled_from(["a.csv", "a.tsv", "a.jsonl", "a.csv.gz", "a.json", "a.xlsx", "a.txt", "a.mbox", "a.eml"]),
    start=st.sampled_from(
        [b"", b"[", b"From ", b"__label__", CSV.encode(), JSONL.encode(), gzip.compress(b"", mtime=0)[:10]]
    ),
    pieces=st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)),
    read=st.sampled_from([read_examples, read_texts]),
)
def test_any_bytes_give_rows_or_a_data_error(save, name, start, pieces, read):
    try:
        assert list(read(save(name, start + b"".join(pieces))))
    except DataError as error:
        assert str(error).isprintable()
