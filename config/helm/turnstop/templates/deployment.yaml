apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "turnstop.name" . }}
  {{- include "turnstop.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "turnstop.selector" . | nindent 6 }}
  template:
    # Holds no checksum of the settings: new pods would cut long streams, and a reload does not.
    metadata:
      labels:
        {{- include "turnstop.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- with include "turnstop.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      # turnstop never calls Kubernetes. A cloud mounts a token of its own for the account.
      automountServiceAccountToken: false
      # A Service named turnstop would otherwise set TURNSTOP_* variables.
      enableServiceLinks: false
      # The preStop hook's 5 seconds, and up to 25 in which turnstop drains.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "turnstop.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: turnstop
          {{- include "turnstop.container" . | nindent 10 }}
          env:
            # Secrets come first, so that later values can hold $(NAME).
            {{- range $name, $secret := .Values.secretEnv }}
            - {name: {{ quote $name }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
            - {name: TURNSTOP_CONFIG, value: /etc/turnstop/turnstop.yaml}
            - {name: TURNSTOP_LISTEN, value: "0.0.0.0:8787"}
            {{- if not .Values.secretEnv.TURNSTOP_STORE }}
            - {name: TURNSTOP_STORE, value: {{ quote .Values.valkeyUrl }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8787}
            - {name: admin, containerPort: 9787}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, and the Service needs a moment to stop sending to it.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
        # It has no TURNSTOP_CONFIG, so that a bad file is judged by the proxy and shows in its metrics.
        - name: reloader
          {{- include "turnstop.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - {{ .Files.Get "files/reload.sh" | quote }}
          {{- with .Values.secretEnv.TURNSTOP_ADMIN_TOKEN }}
          env:
            - {name: TURNSTOP_ADMIN_TOKEN, valueFrom: {secretKeyRef: {{ toJson . }}}}
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 192Mi}
      volumes:
        # One volume, so that a new team and its token change in one step.
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              {{- if .Values.settingsSecret }}
              - secret: {name: {{ quote .Values.settingsSecret }}}
              {{- else }}
              - configMap: {name: {{ include "turnstop.name" . }}}
              {{- end }}
              {{- range .Values.secretFiles }}
              {{- if ne . $.Values.settingsSecret }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              {{- end }}
        # Holds only the admin token, if turnstop generates it.
        - name: state
          emptyDir: {sizeLimit: 1Mi}
