{{- define "turnstop.name" -}}
{{ ternary .Release.Name (printf "%s-turnstop" .Release.Name) (contains "turnstop" .Release.Name) }}
{{- end }}

{{- define "turnstop.selector" -}}
app.kubernetes.io/name: turnstop
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Empty for the namespace's default one. */}}
{{- define "turnstop.serviceAccount" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{ $account.name | default (ternary (include "turnstop.name" .) "" ($account.create | default false)) }}
{{- end }}

{{/* Takes the root and further labels. */}}
{{- define "turnstop.metadata" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "turnstop.selector" $root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- with last . }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* What both containers have. */}}
{{- define "turnstop.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: settings, mountPath: /etc/turnstop, readOnly: true}
  - {name: state, mountPath: /var/lib/turnstop}
{{- end }}
