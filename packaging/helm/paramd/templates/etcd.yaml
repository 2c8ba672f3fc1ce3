{{- if not .Values.etcd.endpoints }}
{{- $name := printf "%s-etcd" (include "paramd.name" .) }}
{{- $host := include "paramd.etcdHost" . }}
{{- $etcd := list . "etcd" }}
{{- $secrets := dict "etcd" (include "paramd.etcdSecret" .) }}
{{- $members := list }}
{{- range until (int .Values.etcd.members) }}
{{- $members = append $members (printf "%s-%d=https://%s-%d.%s:2380" $name . $name . $host) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $etcd | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # members must find each other to become ready
  selector: {{- include "paramd.selector" $etcd | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $etcd | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "paramd.selector" $etcd | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" $etcd | nindent 4 }}
spec:
  replicas: {{ .Values.etcd.members }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- if eq (int .Values.etcd.members) 1 }}
  updateStrategy: {type: OnDelete} # or it would be down just when the nodes hand over
  {{- end }}
  selector:
    matchLabels: {{- include "paramd.selector" $etcd | nindent 6 }}
  template:
    metadata:
      labels: {{- include "paramd.selector" $etcd | nindent 8 }}
    spec:
      {{- include "paramd.pod" . | nindent 6 }}
      {{- include "paramd.spread" $etcd | nindent 6 }}
      containers:
        - name: etcd
          {{- include "paramd.container" . | nindent 10 }}
          command: [tini, --, etcd]
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/paramd/etcd
            - --initial-cluster={{ join "," $members }}
            - --initial-cluster-token={{ include "paramd.clusterName" . }}
            - --initial-advertise-peer-urls=https://$(POD).{{ $host }}:2380
            - --advertise-client-urls=https://$(POD).{{ $host }}:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/etc/paramd/etcd/tls.crt
            - --{{ . }}key-file=/etc/paramd/etcd/tls.key
            - --{{ . }}trusted-ca-file=/etc/paramd/etcd/ca.crt
            - --{{ . }}client-cert-auth
            {{- end }}
            # Its authority has signed one certificate, and a new pod's address is late in DNS.
            - --experimental-peer-skip-client-san-verification
            - --enable-grpc-gateway=false
            - --auto-compaction-retention=1h
            - --pre-vote # so that a member which comes back causes no election
            - --logger=zap
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ETCD_UNSUPPORTED_ARCH, value: arm64} # 3.4 asks for this there
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: health, containerPort: 2381}
          readinessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/paramd}
            {{- include "paramd.secretMounts" $secrets | indent 12 }}
      volumes:
        {{- include "paramd.secretVolumes" $secrets | indent 8 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
        {{- with .Values.etcd.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
{{- end }}
