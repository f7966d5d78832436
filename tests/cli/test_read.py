"""`hdstream read`, and the exports and mail stores that it and `train` take."""

import json

import pytest

from hdstream import Model

JIRA = """Summary,Issue key,Issue Type,Status,Labels,Labels,Description,Comment,Comment
Invoice is wrong,HD-1,Task,Done,money,urgent,,Checking,Fixed
Cannot log in,HD-2,Bug,Done,,access,It spins,,
Parcel is late,HD-3,Task,Open,,,,,
"""


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return save


@pytest.fixture
def read(cli):
    def read(*arguments):
        return [json.loads(line) for line in cli("read", *arguments).stdout.splitlines()]

    return read


def pairs(rows):
    return [(row["text"], row["label"]) for row in rows]


@pytest.mark.parametrize(
    ("header", "unlabelled"),
    [
        ("Id,Subject,Description,Group,Ticket type", "-"),
        ("Ticket ID,Subject,Description,Group,Type", "No Group"),
        ("number,short_description,description,assignment_group,state", ""),
        ("Number,Short description,Description,Assignment group,State", ""),
        ("Issue key,Summary,Description,Component/s,Status", ""),
    ],
)
def test_a_help_desks_export_needs_no_option(read, save, header, unlabelled):
    path = save("a.csv", f"{header}\n1,Late,No parcel,Shipping,x\n2,Hello,,{unlabelled},x\n")
    assert read(path) == [
        {"text": "Late\nNo parcel", "fields": {}, "label": "Shipping"},
        {"text": "Hello", "fields": {}, "label": None},
    ]


def test_repeated_columns_can_be_chosen(read, save):
    path = save("a.csv", JIRA)
    assert [row["label"] for row in read(path, "--label-column", "Labels")] == ["money", "access", None]
    assert [row["label"] for row in read(path, "--label-column", "labels[1]")] == ["urgent", "access", None]
    first = read(path, "--text-column", "Summary", "--text-column", "Comment", "--field-column", "Labels")[0]
    assert (first["text"], first["fields"]) == ("Invoice is wrong\nChecking\nFixed", {"Labels": ["money", "urgent"]})


def test_train_says_which_columns_it_used_and_which_rows_it_dropped(cli, save, tmp_path):
    path = save("a.csv", JIRA + "Spam,HD-4,Task,Rejected,money,,,,\nTest,HD-5,Task,Done,test,,,,\n")
    options = ["--label-column=Labels", "--where=status!=rejected", "--map-label=MONEY=Billing", "--map-label=test="]
    done = cli("train", path, *options, "--map-label=typo=x", "-o", tmp_path / "m.hds")
    assert "text came from 'Summary', 'Description', and the label from 'Labels'" in done.stdout
    assert all(f"Skipped 1 row {why}" in done.stdout for why in ("without a label", "that did not meet", "that --map"))
    assert "no row has the label 'typo'" in done.stderr
    assert Model.load(tmp_path / "m.hds").summary().examples == {"Billing": 1, "access": 1}
    assert "Skipped 1 row without a label" in cli("evaluate", tmp_path / "m.hds", path, *options).stderr


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_conditions_on_one_column_are_alternatives_and_all_columns_must_hold(cli, read, save, name):
    rows = [{"text": text, "s": s, "b": b} for text, s, b in ["1ax", "2bx", "3cx", "4ay", ("5", "", "x")]]
    as_csv = "text,s,b\n" + "".join(",".join(row.values()) + "\n" for row in rows)
    path = save(name, as_csv if name == "a.csv" else "\n".join(map(json.dumps, [*rows, {"s": "no text"}])))
    assert pairs(read(path, "--where", "s=A", "--where", "S=b", "--where", "b=x")) == [("1", None), ("2", None)]
    assert pairs(read(path, "--where", "s=")) == [("5", None)]
    assert "no column 'stat'" in cli("read", path, "--where", "stat=a", status=1).stderr
    assert "leaves none of its rows" in cli("read", path, "--where", "s=z", status=1).stderr
    assert "COLUMN=VALUE" in cli("read", path, "--where", "s", status=2).stderr


@pytest.mark.parametrize("texts", [['"No" he said', "b", "c"], ['"Never', "b", 'a 6"'], ["a", '"Open', "c"]])
def test_a_tsv_file_without_quoting_keeps_its_rows(read, save, texts):
    rows = list(zip(texts, ["ham", "ham", "spam"], strict=True))
    assert pairs(read(save("a.tsv", "label\ttext\n" + "".join(f"{label}\t{text}\n" for text, label in rows)))) == rows
    assert pairs(read(save("b.tsv", "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)))) == rows


def test_two_encodings_of_an_accent_are_one_label(read, save):
    path = save("a.csv", "text,label\na,Qualit\u00e9\nb,Qualite\u0301\nc,Prix\n")
    assert {row["label"] for row in read(path)} == {"Qualité", "Prix"}


def test_maildirs_train(cli, read, save, tmp_path):
    for name in ("ham/cur/17.a:2,S", "ham/cur/18.a:2,ST", "ham/tmp/19.a", "ham/dovecot.index", "spam/new/20.a.example"):
        save(f"labels/{name}", f"Subject: Mail {name[-8:]}\n\n")
    assert pairs(read(tmp_path / "labels")) == [("Mail 17.a:2,S", "ham"), ("Mail .example", "spam")]
    assert "2 labels from 2 rows" in cli("train", tmp_path / "labels", "-o", tmp_path / "m.hds").stdout

    for folder in ("", ".Junk", ".Sent"):
        save(f"account/{folder}/cur/1.a", f"Subject: In{folder}\n\n")
    chosen = read(tmp_path / "account", "--where=label!=Sent", "--map-label=INBOX=ham")
    assert pairs(chosen) == [("In", "ham"), ("In.Junk", "Junk")]


def test_mail_programs_own_stores_read_as_their_users_see_them(read, save, tmp_path):
    mails = [
        f"From - Tue May 05 09:15:00 2026\nX-Mozilla-Status: {status}\nSubject: {status}\n\n"
        for status in ("0001", "0009")
    ]
    save("export/Junk.mbox/mbox", "".join(mails))
    save("export/Junk.mbox/table_of_contents", "")
    assert pairs(read(tmp_path / "export")) == pairs(read(tmp_path / "export/Junk.mbox")) == [("0001", "Junk")]
    assert pairs(read(save(".Gel&APY-scht/cur/1.a", "Subject: Hi\n\n").parents[1])) == [("Hi", "Gelöscht")]


def test_a_line_that_starts_with_from_does_not_split_a_mail(read, save):
    body = "From 9 May on, nothing came.\n\nFrom Oslo\nTo: Rome"
    path = save(
        "a.mbox", f"From - Tue May 05 09:15:00 2026\nSubject: A\n\n{body}\n\nFrom bo@example.org\nSubject: B\n\n"
    )
    assert pairs(read(path)) == [(f"A\n{body}", "a"), ("B", "a")]


def test_read_cleans_as_train_does_and_is_safe_for_a_terminal(cli, read, save, tmp_path):
    body = "Call +44 20 7946 0000 about 4111111111111111\x9b\n\n> Old"
    path = save("a.eml", f"From: bo@example.org\nSubject: Re: Hi\n\n{body}")
    (row,) = read(path, "--strip-quotes", "--redact", "Email, phone")
    assert row == {
        "text": "Re: Hi\nCall [phone] about [card]\x9b",
        "fields": {"from": "[email]", "from_domain": "example.org"},
        "label": None,
    }
    assert read(path, "--redact", "none")[0]["text"] == f"Re: Hi\n{body}"
    assert "\x9b" not in cli("read", path).stdout
    assert "not one of" in cli("read", path, "--redact", "name", status=2).stderr

    cli("train", save("a.csv", "text,label\nI am bo@example.org,a\nHi,b\n"), "--redact=email", "-o", tmp_path / "m.hds")
    model = Model.load(tmp_path / "m.hds").learn(["Ask al@example.org"], ["a"])
    assert b"example.org" not in model.to_bytes()
