"""Model files, journal entries and snapshots: safe to open, and open to every later release."""

import contextlib
import gzip
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import msgpack
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream import HdstreamError, Model
from hdstream.model import serialization
from hdstream.model.settings import EARLIER_BEHAVIOUR, Settings
from hdstream.stream.journal import entries
from hdstream.stream.journal.model import ReplicaModel
from hdstream.stream.journal.snapshots import unpack_snapshot
from hdstream.stream.journal.state_machine import StateMachine

STORED = Path(__file__).parent / "stored"


def test_the_file_is_msgpack_for_its_owner_alone(model, tmp_path):
    path = tmp_path / "model.hds"
    path.write_text("an older, public file")
    path.chmod(0o644)
    model.save(path)
    envelope = msgpack.unpackb(path.read_bytes())
    assert (envelope["format"], envelope["version"]) == ("hdstream-model", 2)
    assert hashlib.sha256(envelope["state"]).hexdigest() == model.checksum
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.hds").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(HdstreamError, match="No space left"):
        model.save(tmp_path / "model.hds")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_model_without_its_texts_decides_alike_and_cannot_learn(model, tickets, tmp_path):
    model.save(tmp_path / "bare.hds", with_texts=False)
    bare, texts = Model.load(tmp_path / "bare.hds"), tickets[0] + tickets[2]
    assert not any(text.encode() in (tmp_path / "bare.hds").read_bytes() for text in tickets[0][:20])
    assert bare.classify(texts).confidences == model.classify(texts).confidences
    with pytest.raises(HdstreamError, match="only classify"):
        bare.learn(["a"], ["spam"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum does not match"),
        (lambda data: data.replace(b"\xa7version\x02", b"\xa7version\x63", 1), "upgrade hdstream"),
        (lambda _: b"", "not an hdstream model"),
        (lambda _: b"text,label\n", "not an hdstream model"),
    ],
)
def test_a_bad_file_is_named(model, tmp_path, damage, message):
    (tmp_path / "bad.hds").write_bytes(damage(model.to_bytes()))
    with pytest.raises(HdstreamError, match=f"bad.hds: .*{message}"):
        Model.load(tmp_path / "bad.hds")


SMALL = msgpack.unpackb(Model().fit(["pay the bill", "où est le colis"], ["a", "b"]).learn(["x y"], ["a"]).to_bytes())


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.integers(0, len(SMALL["state"])), st.binary(min_size=1, max_size=4), st.binary(max_size=60))
def test_no_bytes_crash_the_loader_even_with_a_matching_checksum(position, patch, noise):
    state = SMALL["state"][:position] + patch + SMALL["state"][position + len(patch) :]
    for data in (noise, msgpack.packb(SMALL | {"state": state, "sha256": hashlib.sha256(state).digest()})):
        with contextlib.suppress(HdstreamError):
            model = Model.from_bytes(data)
            assert len(model.learn(["pay now"], ["c"]).classify(["pay the colis", "x y"])) == 2


def machine_for(kept):
    return StateMachine(ReplicaModel(), lambda _: serialization.unpack(kept["first_model"], "first")[0])


def replay(machine, journal, first=0):
    for offset, (time_ms, value) in list(enumerate(journal))[first:]:
        machine.apply([entries.unpack(offset, time_ms, value)])
    return machine


def as_released(data):
    """The checksum that release 0.1.0 would give this model, which has evicted nothing."""

    def as_it_was(state):
        assert state.pop("declared") is not None
        assert not (state["classes"].pop("route_names") or state["classes"].pop("from_feedback"))
        assert (state["settings"].pop("fold"), state["settings"].pop("redact")) == (None, None)
        state["rule_version"] = 1
        for example in (example for page in state["example_pages"] for example in page):
            example[3] = [lesson[:2] for lesson in example[3]]  # it did not note which class a lesson was merged from

    return msgpack.unpackb(altered(data, as_it_was))["sha256"].hex()


def stored(version):
    """What that release left in Kafka after every kind of entry, and the checksum that its workers had."""
    return msgpack.unpackb(gzip.decompress((STORED / f"version-{version}.msgpack.gz").read_bytes()))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_no_bytes_in_the_journal_crash_a_worker(data):
    kept = stored(1)
    time_ms, value = data.draw(st.sampled_from(kept["journal"][1:]))
    position, patch = data.draw(st.integers(0, len(value))), data.draw(st.binary(min_size=1, max_size=3))
    journal = [kept["journal"][0], (time_ms, value[:position] + patch + value[position + len(patch) :]), (0, patch)]
    machine = replay(machine_for(kept), journal)
    assert machine.model.version == 2
    assert Model.from_bytes(machine.model.to_bytes()).checksum == machine.model.checksum


@pytest.mark.parametrize("version", [1])
def test_a_released_journal_and_snapshot_still_give_the_same_bits(version):
    kept = stored(version)
    assert as_released(replay(machine_for(kept), kept["journal"]).model.to_bytes()) == kept["checksum"]

    snapshot, machine = unpack_snapshot(kept["snapshot"]), machine_for(kept)
    machine.restore(snapshot.model, snapshot.ledger, snapshot.version)
    assert machine.ledger.journal_version == version
    assert as_released(replay(machine, kept["journal"], snapshot.version + 1).model.to_bytes()) == kept["checksum"]


def test_every_released_tag_and_field_name_is_still_written():
    kept = stored(1)
    written = [msgpack.unpackb(value)["entry"] for _, value in kept["journal"]]
    assert len({entry["op"] for entry in written}) == 12
    again = [msgpack.unpackb(entries.pack(entries.unpack(0, 0, value).entry))["entry"] for _, value in kept["journal"]]
    assert again == written

    ledger = msgpack.unpackb(kept["snapshot"], strict_map_key=False)["ledger"]
    repacked = msgpack.unpackb(msgspec.msgpack.encode(unpack_snapshot(kept["snapshot"]).ledger), strict_map_key=False)
    assert {name: repacked[name] for name in ledger} == ledger


def altered(data, change):
    """The model file after `change` has edited its state."""
    envelope = msgpack.unpackb(data)
    state = msgpack.unpackb(envelope["state"], strict_map_key=False)
    change(state)
    body = msgpack.packb(state)
    return msgpack.packb(envelope | {"state": body, "sha256": hashlib.sha256(body).digest()})


def test_every_setting_that_a_released_file_lacks_says_how_such_a_file_behaves():
    state = msgpack.unpackb(msgpack.unpackb(stored(1)["first_model"])["state"], strict_map_key=False)
    assert set(Settings.__struct_fields__) == state["settings"].keys() | EARLIER_BEHAVIOUR.keys()


def test_a_released_model_neither_folds_nor_redacts_until_it_is_retrained():
    taught, respelt = ["Café 4111 1111 1111 1111"], ["cafe 4111 1111 1111 1111", "Café 5500 0000 0000 0004"]
    opened = Model.from_bytes(stored(1)["first_model"])
    saved_again = Model.from_bytes(opened.learn(taught, opened.labels[:1]).to_bytes())
    assert saved_again.remembers(taught + respelt) == [True, False, False]
    assert saved_again.classify(["👍"]).reasons == ["empty"]

    retrained = saved_again.retrained()
    assert retrained.remembers(taught + respelt) == [True, True, True]
    assert b"4111 1111" not in retrained.to_bytes()


def test_weights_of_an_earlier_rule_learn_on_and_those_of_a_later_one_only_classify(model, tickets):
    earlier, later = (altered(model.to_bytes(), lambda state, n=n: state.update(rule_version=n)) for n in (0, 99))
    assert Model.from_bytes(later).predict(tickets[2]) == model.predict(tickets[2])
    with pytest.raises(HdstreamError, match="upgrade hdstream"):
        Model.from_bytes(later).learn(["a new text"], ["spam"])
    taught = [each.learn(["a new text"], ["spam"]).checksum for each in (Model.from_bytes(earlier), model)]
    assert taught[0] == taught[1]


RELEASED_MODELS = """
import gzip, sys, msgpack, hdstream
from tests.upgrade.test_stored_formats import as_released
models = msgpack.unpackb(gzip.decompress(open(sys.argv[1], "rb").read()))["models"]
assert len(models) == 6
for data, checksum in models:
    model = hdstream.Model.from_bytes(data)
    model.learn(["where is my parcel", "ご請求 ภาษาไทย"], ["shipping", "billing"])
    assert as_released(model.to_bytes()) == checksum
"""


@pytest.mark.parametrize("processor", ["host", "generic"])
def test_released_model_files_open_and_learn_the_same_bits_on_any_processor(processor, tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)} if processor == "generic" else {}
    command = [sys.executable, "-c", RELEASED_MODELS, STORED / "version-1.msgpack.gz"]
    assert subprocess.run(command, env=os.environ | generic, cwd=STORED.parents[2]).returncode == 0
