apiVersion: v1
kind: Service
metadata:
  {{- include "hdstream.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # an unready worker's metrics matter most
  selector:
    {{- include "hdstream.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.config.web.port }}, targetPort: http}
