# One Valkey server for the shared store. An agent shares its sidecar's network, so only the password keeps it from
# editing its own counts. Make one that is safe in a URL:
#
#   kubectl create secret generic turnstop-valkey --from-literal=password="$(openssl rand -hex 24)"
apiVersion: v1
kind: Service
metadata:
  name: turnstop-valkey
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: turnstop-valkey
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: turnstop-valkey
spec:
  serviceName: turnstop-valkey
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: turnstop-valkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: turnstop-valkey
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:8.1-alpine
          command: [valkey-server]
          # An evicted key would be a budget that starts again, so a full server must refuse instead.
          args:
            - --requirepass
            - $(VALKEY_PASSWORD)
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - 512mb
            - --maxmemory-policy
            - noeviction
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: turnstop-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          resources:
            requests: {cpu: 100m, memory: 640Mi}
            limits: {memory: 1280Mi}
          securityContext:
            runAsUser: 999
            runAsGroup: 999
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
