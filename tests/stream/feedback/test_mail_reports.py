"""Mail as a router's input and feedback."""

import json

from tests.support.batches import BILLING
from tests.support.rig import stamp, wait_for

SPAM = "Subject: Lucky winner\n\nClaim your llama"
REPORT = (
    "From: bo@example.org\nSubject: Junk report\nContent-Type: multipart/mixed; boundary=b\n\n"
    f"--b\n\nPlease block this\n--b\nContent-Type: message/rfc822\n\n{SPAM}\n--b--\n"
)


def test_a_report_teaches_the_enclosed_mail_and_a_corrected_record_teaches_itself(make_router, cli, tmp_path):
    router = make_router(input={"format": "email"})
    router.start()
    encrypted = f"Subject: {BILLING}\n\n-----BEGIN PGP MESSAGE-----\n\nhQEM\n-----END PGP MESSAGE-----\n"
    routed = {each.value().decode(): each for each in router.route([encrypted, REPORT])}
    assert routed[encrypted].topic() == router.topic("review")

    producer, feedback = router.kafka.producer(), router.topic("feedback")
    producer.produce(feedback, REPORT, partition=0, headers={"hdstream.correction": "spam"})
    copy = {"hdstream.correction": "spam", "hdstream.id": stamp(routed[REPORT])["id"]}
    producer.produce(feedback, REPORT, partition=0, headers=copy)
    producer.produce(feedback, rb'{"text": "Card 4111111111111111 \ud83d", "label": "billing", "n": NaN}', partition=0)
    producer.flush()
    wait_for(lambda: len(router.receipts()) == 3)
    (tmp_path / "spam.mbox").write_text("From bo@example.org\n" + REPORT.replace("llama", "alpaca"))
    cli("feedback", "import", router.path, tmp_path / "spam.mbox")

    taught = [json.loads(line)["text"] for line in cli("feedback", "list", router.path, "--json").stdout.splitlines()]
    assert taught == [
        "Lucky winner\nClaim your llama",
        "Junk report\nPlease block this\nLucky winner\nClaim your llama",
        "Card [card] ",
        "Lucky winner\nClaim your alpaca",
    ]
    assert not any(b"4111111111111111" in each.value() for each in router.kafka.read(router.topic("journal")))
