{{- $account := .Values.serviceAccount | default dict }}
{{- if $account.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "turnstop.serviceAccount" . | quote }}
  {{- include "turnstop.metadata" (list . dict) | nindent 2 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- else if $account.annotations }}
{{- fail "serviceAccount.annotations go only on an account that the chart makes: set serviceAccount.create" }}
{{- end }}
