# A long-lived agent. Needs settings.yaml and the Secret that it describes. For more replicas, see valkey/.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-turnstop
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  # The store is a SQLite file on a volume that one node can mount, so the old pod goes before the new one comes.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
        turnstop: sidecar
    spec:
      # The agent must not be able to read the key from the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Shared by the agent, which stops first, and turnstop, which then drains for up to 25 seconds.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: turnstop
          image: registry.example/turnstop:0.2.0 # replace: the image that you built and pushed
          # A native sidecar: it is ready before the agent starts, and ends after the agent does.
          restartPolicy: Always
          env:
            - {name: TURNSTOP_CONFIG, value: /etc/turnstop/turnstop.yaml}
            - name: PROVIDER_API_KEY
              valueFrom:
                secretKeyRef: {name: turnstop, key: provider-api-key}
          ports:
            - {name: turnstop-admin, containerPort: 9787}
          startupProbe:
            httpGet: {path: /readyz, port: turnstop-admin}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: turnstop-admin}
            timeoutSeconds: 5
          # No CPU limit: throttling would delay every chunk of every stream.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: turnstop-settings, mountPath: /etc/turnstop, readOnly: true}
            - {name: turnstop-state, mountPath: /var/lib/turnstop}
      containers:
        - name: agent
          image: registry.example/your-agent:1.0 # replace
          env:
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8787"}
            # SDKs insist on a key. turnstop swaps this one for the real one.
            - {name: ANTHROPIC_API_KEY, value: held-by-turnstop}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: turnstop-settings
          configMap: {name: turnstop}
        # Counts, stops and notes outlive the pod.
        - name: turnstop-state
          persistentVolumeClaim: {claimName: agent-turnstop}
