image:
  repository: registry.example.com/hdstream

config:
  name: tickets
  labels: [billing, shipping, spam]
  kafka:
    brokers: kafka.example.com:9093
    partitions: 6
    security_protocol: SASL_SSL
    sasl_mechanism: SCRAM-SHA-512
    username: router
    password: ${KAFKA_PASSWORD}
    ca_file: /etc/hdstream/secrets/ca.pem
  input:
    topics: [tickets]
    format: json
    text: [subject, body]
  routes:
    spam: {topic: quarantine, min_confidence: 0.95}

secrets:
  env: [kafka-password]
  files: [kafka-ca]

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
