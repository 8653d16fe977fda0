{{- if and .Values.settings .Values.settingsSecret }}
{{- fail "give either settings or settingsSecret: the Secret's file would take the place of all of settings" }}
{{- end }}
{{- if not .Values.settingsSecret }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turnstop.name" . }}
  {{- include "turnstop.metadata" (list . dict) | nindent 2 }}
data:
  turnstop.yaml: |
    {{- toYaml (.Values.settings | default dict) | nindent 4 }}
{{- end }}
