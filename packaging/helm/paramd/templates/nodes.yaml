{{- $name := include "paramd.name" . }}
{{- $node := list . "node" }}
{{- $config := include "paramd.config" . | trim }}
{{- $secrets := include "paramd.secrets" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $node | nindent 4 }}
data:
  paramd.conf: | {{- $config | nindent 4 }}
  shards: {{ .Values.shards | quote }}
  standbys: {{ .Values.standbys | quote }}
  # For the checks of the next upgrade.
  {{- include "paramd.fixed" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $node | nindent 4 }}
spec:
  clusterIP: None
  # Readiness paces updates. A node must be reached before it is ready, and while it hands over.
  publishNotReadyAddresses: true
  selector: {{- include "paramd.selector" $node | nindent 4 }}
  ports:
    - {name: grpc, port: 7470}
    - {name: metrics, port: 9470}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $node | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "paramd.selector" $node | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $node | nindent 4 }}
spec:
  replicas: {{ include "paramd.pods" . }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # no node is ready until there are enough of them
  selector:
    matchLabels: {{- include "paramd.selector" $node | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "paramd.selector" $node | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "paramd.pod" . | nindent 6 }}
      {{- include "paramd.spread" $node | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add (include "paramd.stopSeconds" .) (include "paramd.saveSeconds" .) 30 }}
      containers:
        - name: paramd
          {{- include "paramd.container" . | nindent 10 }}
          args:
            - --config=/etc/paramd/config/paramd.conf
            - --advertise=$(POD).{{ include "paramd.host" . }}:7470
            - --zone=$(HOST)
            - --shards=$(SHARDS)
            - --standbys=$(STANDBYS)
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HOST, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: SHARDS, valueFrom: {configMapKeyRef: {name: {{ $name }}, key: shards}}}
            - {name: STANDBYS, valueFrom: {configMapKeyRef: {name: {{ $name }}, key: standbys}}}
            - {name: HOME, value: /tmp}
            {{- if .Values.remote.secret }}
            - {name: RCLONE_CONFIG, value: /etc/paramd/rclone/rclone.conf}
            {{- end }}
            {{- include "paramd.clientEnv" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 9470}
            - {name: probes, containerPort: 8470}
          startupProbe:
            httpGet: {path: /startupz, port: probes}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 3600
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1
          # Patient, since a restart can cost a shard its only copy, and a standby needs no probe.
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: {{ .Values.cpu | quote }}, memory: {{ .Values.memory }}}
            limits:
              memory: {{ .Values.memory }}
              {{- if .Values.gpu.enabled }}
              {{ .Values.gpu.resource }}: 1
              {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/paramd}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/paramd/config, readOnly: true}
            {{- include "paramd.secretMounts" $secrets | indent 12 }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ $name }}}}
        {{- include "paramd.secretVolumes" $secrets | indent 8 }}
        {{- if eq .Values.storage.kind "shared" }}
        - {name: data, persistentVolumeClaim: {claimName: {{ .Values.storage.claim | quote }}}}
        {{- else if eq .Values.storage.kind "none" }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if eq .Values.storage.kind "volumes" }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.storage.size }}}}
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
  {{- end }}
