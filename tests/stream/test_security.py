"""A broker that enforces TLS, client certificates, SASL and ACLs, and asks for three replicas."""

import base64
import json
import subprocess
import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaException, admin

from hdstream import Config, HdstreamError
from hdstream.stream.kafka.cluster import Cluster
from tests.stream.plugin.test_router import BILLING, start_host
from tests.support.rig import free_port, wait_for

pytestmark = pytest.mark.xdist_group("security")

PASSWORD = "correct-horse-9"
MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, *options):
        key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(["openssl", "req", "-x509", *key, *options], cwd=folder, check=True, capture_output=True)

    make("ca")
    make("stranger")
    for name in ("broker", "client"):
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    return folder


@pytest.fixture(scope="module")
def secure(start_kafka, certificates):
    """The plain listener is the tests' own way in."""
    port, controller, *others = (free_port() for _ in range(5))
    ports = dict(zip(("TLS", "MUTUAL", "SASL"), others, strict=True))
    listeners = ",".join(f"{name}://127.0.0.1:{number}" for name, number in {"PLAINTEXT": port, **ports}.items())
    broker = start_kafka(
        f"controller.quorum.voters=1@127.0.0.1:{controller}",
        f"listeners={listeners},CONTROLLER://127.0.0.1:{controller}",
        f"advertised.listeners={listeners}",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL",
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={certificates}/keystore.pem",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={certificates}/ca.pem",
        "listener.name.mutual.ssl.client.auth=required",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        f'listener.name.sasl.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule required user_root="{PASSWORD}";',
        f"listener.name.sasl.scram-sha-512.sasl.jaas.config={MODULES}.scram.ScramLoginModule required;",
        f"listener.name.sasl.oauthbearer.sasl.jaas.config={MODULES}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="root";',
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:root;User:CN=client",
        port=port,
    )
    info = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    for user in ("root", "limited"):
        upsertion = admin.UserScramCredentialUpsertion(user, info, PASSWORD.encode())
        broker.admin.alter_user_scram_credentials([upsertion])[user].result()
    broker.listeners = {name: f"127.0.0.1:{number}" for name, number in ports.items()}
    return broker


def scram(secure, certificates, user):
    connection = {"brokers": secure.listeners["SASL"], "ca_file": str(certificates / "ca.pem")}
    return connection | {"sasl_mechanism": "SCRAM-SHA-512", "username": user, "password": "${KAFKA_PASSWORD}"}


def unsigned_token():
    parts = [{"alg": "none"}, {"sub": "root", "iat": int(time.time()), "exp": int(time.time()) + 3600}]
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + "."


@pytest.mark.parametrize("way", ["tls", "mutual-tls", "plain", "scram", "oauthbearer"])
def test_each_way_of_connecting_routes_and_learns(make_router, secure, certificates, tmp_path, way):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "token").write_text(unsigned_token())
    listener, settings = {
        "tls": ("TLS", {}),
        "mutual-tls": (
            "MUTUAL",
            {"certificate_file": f"{certificates}/client.pem", "key_file": f"{certificates}/client.key"},
        ),
        "plain": (
            "SASL",
            {"sasl_mechanism": "PLAIN", "username": "root", "password": f"${{file:{tmp_path}/password}}"},
        ),
        "scram": ("SASL", scram(secure, certificates, "root")),
        "oauthbearer": ("SASL", {"token_file": "token"}),
    }[way]
    router = make_router(
        secure, kafka={"brokers": secure.listeners[listener], "ca_file": f"{certificates}/ca.pem"} | settings
    )
    worker = router.start(env={"KAFKA_PASSWORD": PASSWORD})
    assert len(router.route([BILLING])) == 1
    assert (
        router.teach([{"id": router.kafka.read(*router.outputs())[0].headers()[0][1].decode(), "label": "spam"}])[0][
            "outcome"
        ]
        == "applied"
    )
    assert PASSWORD not in worker.log


def test_a_refused_connection_is_named_without_its_secret(make_router, secure, certificates):
    refusals = {
        "certificate verify failed": {"brokers": secure.listeners["TLS"], "ca_file": f"{certificates}/stranger.pem"},
        "set certificate_file and key_file": {
            "brokers": secure.listeners["MUTUAL"],
            "ca_file": f"{certificates}/ca.pem",
        },
        "Authentication failed": scram(secure, certificates, "root"),
    }
    workers = {
        message: make_router(secure, kafka=kafka).launch(env={"KAFKA_PASSWORD": "wrong-horse"})
        for message, kafka in refusals.items()
    }
    for message, worker in workers.items():
        assert worker.process.wait(60) == 1
        assert message in worker.log
        assert "wrong-horse" not in worker.log
        assert "Traceback" not in worker.log


def test_the_acls_that_check_lists_are_enough(make_router, secure, certificates, cli, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    router = make_router(secure, guarantee="exactly-once", kafka=scram(secure, certificates, "limited"))
    worker = router.launch()
    assert worker.process.wait(60) == 1
    assert f"{router.topic('journal')} (1 partition, cleanup.policy=delete" in worker.log

    before = secure.topics(router.name)
    rows = [line.replace(",", "").split() for line in cli("check", router.path, status=1).stdout.splitlines()]
    assert secure.topics(router.name) == before
    for name, *words in (row for row in rows if row and row[0].startswith(router.topic(""))):
        secure.create(name, **dict(word.split("=") for word in words if "=" in word))
    kinds = {"Topic": "TOPIC", "Group": "GROUP", "TransactionalId": "TRANSACTIONAL_ID"}
    acls = [
        admin.AclBinding(
            kinds[row[0]],
            row[1].rstrip("*"),
            "PREFIXED" if "*" in row[1] else "LITERAL",
            "User:limited",
            "*",
            word,
            "ALLOW",
        )
        for row in rows
        if row and row[0] in kinds
        for word in row[2:]
        if word.isupper() and word != "MISSING"
    ]
    for future in secure.admin.create_acls(acls).values():
        future.result()
    secure.produce(router.input, [BILLING])
    checked = cli("check", router.path).stdout
    assert "MISSING" not in checked
    assert f"{BILLING}  {router.topic('route.billing')}" in checked

    router.configure(feedback={"snapshot_seconds": 0.2})
    worker = router.start()
    assert len(router.route([BILLING])) == 2
    wait_for(
        lambda: (
            router.teach([{"text": f"text {time.time()}", "label": "spam"}])
            and secure.read(router.topic("journal"))[0].offset()
        )
    )

    revoked = admin.AclBindingFilter("TOPIC", router.topic("route.billing"), "LITERAL", None, None, "WRITE", "ANY")
    secure.admin.delete_acls([revoked])[revoked].result()
    assert "MISSING" in cli("check", router.path, status=1).stdout
    assert sorted(each.topic() for each in router.route([BILLING]))[0] == router.topic("review")
    assert worker.get("/healthz")[0] == 200


def test_a_group_that_may_not_be_seen_is_not_taken_for_an_empty_one(make_router, secure, certificates, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    config = Config.load(make_router(secure, kafka=scram(secure, certificates, "limited")).path)
    with closing(Cluster(config)) as cluster, pytest.raises(KafkaException, match="GROUP_AUTHORIZATION_FAILED"):
        cluster.count_members(config.names().feedback_group)


def test_a_plugin_takes_over_the_hosts_credentials(make_router, secure, certificates):
    router = make_router(secure)
    context = f"__import__('ssl').create_default_context(cafile='{certificates}/ca.pem')"
    login = f"username='root', password='{PASSWORD}', mechanism='SCRAM-SHA-512'"
    credentials = f"faust.SASLCredentials({login}, ssl_context={context})"
    start_host([router], options=f"broker_credentials={credentials}", broker=secure.listeners["SASL"]).ready()
    assert len(router.route([BILLING])) == 1


def test_a_plugin_says_which_setting_it_needs_and_never_falls_back():
    import faust

    from hdstream.stream.plugin.credentials import inherit_connection

    def inherit(credentials, **kafka):
        app = faust.App("host", broker="kafka://127.0.0.1:1", broker_credentials=credentials)
        return inherit_connection(app, Config.from_dict({"name": "r", "input": {"topics": ["in"]}, "kafka": kafka}))

    with pytest.raises(HdstreamError, match="sasl_mechanism"):
        inherit(faust.GSSAPICredentials())
    with pytest.raises(HdstreamError, match="set security_protocol"):
        inherit(faust.SASLCredentials(username="u", password=PASSWORD), brokers="127.0.0.1:2")
    assert PASSWORD not in repr(inherit(faust.SASLCredentials(username="u", password=PASSWORD)))


@pytest.mark.parametrize(
    ("kafka", "message"),
    [
        ({"username": "u", "password": PASSWORD}, "no sasl_mechanism"),
        ({"security_protocol": "PLAINTEXT", "sasl_mechanism": "PLAIN", "password": PASSWORD}, "would ignore"),
        ({"sasl_mechanism": "PLAIN", "password": "${HDSTREAM_UNSET}"}, "HDSTREAM_UNSET, which is not set"),
        ({"settings": {"enable": {"auto": {"commit": True}}}}, "sets enable.auto.commit itself"),
        ({"settings": {"lingr.ms": 5}}, "lingr.ms"),
    ],
)
def test_unsafe_or_unknown_settings_are_refused(kafka, message):
    with pytest.raises(HdstreamError, match=message):
        Cluster(
            Config.from_dict({"name": "r", "input": {"topics": ["in"]}, "kafka": {"brokers": "127.0.0.1:1"} | kafka})
        )


def test_a_policy_of_three_replicas_is_followed_and_named(make_router, start_kafka):
    broker = start_kafka("default.replication.factor=3")
    router = make_router(broker, partitions=None)
    worker = router.launch()
    assert worker.process.wait(60) == 1
    broker.stop()
    assert router.topic("review") in worker.log
    assert "replication factor of 3" in worker.log
