apiVersion: v1
kind: Service
metadata:
  name: {{ include "turnstop.name" . }}
  {{- include "turnstop.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # A replica links a request that quotes a reply only if it served that reply itself.
  sessionAffinity: {{ .Values.service.sessionAffinity | default "ClientIP" }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Keeps the caller's address, which tells callers apart.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "turnstop.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
