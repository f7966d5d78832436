apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hdstream.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hdstream.selector" . | nindent 6 }}
