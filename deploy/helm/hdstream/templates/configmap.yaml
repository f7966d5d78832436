apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hdstream.metadata" . | nindent 2 }}
data:
  router.toml: |
    {{- include "hdstream.config" . | trim | nindent 4 }}
