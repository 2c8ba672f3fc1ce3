{{/* Short enough for the names of pods, revisions and jobs that are made from it. */}}
{{- define "paramd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-paramd" .Release.Name) (contains "paramd" .Release.Name) -}}
{{- if gt (len $name) 45 -}}
{{- $name = printf "%s-%s" (trunc 36 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "paramd.clusterName" -}}
{{- $name := printf "%s.%s" .Release.Namespace (include "paramd.name" .) -}}
{{- if gt (len $name) 63 -}}
{{- $name = printf "%s-%s" (trunc 54 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.clusterName | default $name -}}
{{- end -}}

{{/* The headless Services' names in DNS. */}}
{{- define "paramd.host" -}}
{{ include "paramd.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "paramd.etcdHost" -}}
{{ include "paramd.name" . }}-etcd.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "paramd.tlsSecret" -}}
{{ .Values.security.tlsSecret | default (printf "%s-tls" (include "paramd.name" .)) }}
{{- end -}}

{{- define "paramd.tokenSecret" -}}
{{ .Values.security.tokenSecret | default (printf "%s-tokens" (include "paramd.name" .)) }}
{{- end -}}

{{- define "paramd.etcdSecret" -}}
{{ ternary (printf "%s-etcd" (include "paramd.name" .)) .Values.etcd.tlsSecret (empty .Values.etcd.endpoints) }}
{{- end -}}

{{/* What no upgrade may change, since old and new pods would not make one cluster with one state. */}}
{{- define "paramd.fixed" -}}
clusterName: {{ include "paramd.clusterName" . | quote }}
storage: {{ print .Values.storage.kind " " .Values.storage.claim | trim | quote }}
etcd: {{ ternary "the chart's" "your own" (empty .Values.etcd.endpoints) | quote }}
security.enabled: {{ .Values.security.enabled | quote }}
{{- end -}}

{{- define "paramd.pods" -}}
{{ add (mul .Values.shards (add1 .Values.standbys)) .Values.spares }}
{{- end -}}

{{/* These two take (list . COMPONENT). */}}
{{- define "paramd.selector" -}}
app.kubernetes.io/name: paramd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "paramd.labels" -}}
{{ include "paramd.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* The bytes of a size such as 1.5Gi. */}}
{{- define "paramd.bytes" -}}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[MGT]i?$" .)) | int64 -}}
{{- end -}}

{{/* How long a full pod takes to write its state, to a disk or to a new standby. */}}
{{- define "paramd.saveSeconds" -}}
{{- $size := ternary .Values.gpu.memory .Values.memory .Values.gpu.enabled -}}
{{- divf (include "paramd.bytes" $size) (include "paramd.bytes" .Values.saveRate) | ceil | int64 -}}
{{- end -}}

{{/* How long a pod that stops waits for another to take over. Only then does it save. */}}
{{- define "paramd.stopSeconds" -}}
{{- min 86400 (add 60 (include "paramd.saveSeconds" .)) -}}
{{- end -}}

{{/* What every pod's spec has. It meets the restricted Pod Security level. */}}
{{- define "paramd.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 7470
  runAsGroup: 7470
  fsGroup: 7470
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "paramd.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (include "paramd.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* A value as it was written. Helm reads numbers as floats, and would print 1e+06. */}}
{{- define "paramd.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Takes (list . COMPONENT). */}}
{{- define "paramd.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: {{ ternary "DoNotSchedule" "ScheduleAnyway" (first .).Values.requireSpread }}
    labelSelector:
      matchLabels: {{- include "paramd.selector" . | nindent 8 }}
{{- end -}}

{{/* For paramctl, in the hook and under `kubectl exec`. */}}
{{- define "paramd.clientEnv" -}}
- {name: PARAMD_SERVER, value: "{{ include "paramd.host" . }}:7470"}
{{- if .Values.security.enabled }}
- {name: PARAMD_CA_FILE, value: /etc/paramd/tls/ca.crt}
- {name: PARAMD_TOKEN_FILE, value: /etc/paramd/tokens/admin}
{{- end }}
{{- end -}}

{{/* The Secrets that a node mounts, by their directory under /etc/paramd. */}}
{{- define "paramd.secrets" -}}
{{- $secrets := dict "etcd" (include "paramd.etcdSecret" .) "etcd-user" .Values.etcd.passwordSecret "rclone" .Values.remote.secret -}}
{{- if .Values.security.enabled -}}
{{- $secrets = merge $secrets (dict "tls" (include "paramd.tlsSecret" .) "tokens" (include "paramd.tokenSecret" .)) -}}
{{- end -}}
{{- range $directory, $secret := $secrets }}
{{- if $secret }}
{{ $directory }}: {{ $secret | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* These two take such a dictionary. Never with subPath, which would not follow a rotation. */}}
{{- define "paramd.secretMounts" -}}
{{- range $directory, $_ := . }}
- {name: {{ $directory }}, mountPath: /etc/paramd/{{ $directory }}, readOnly: true}
{{- end }}
{{- end -}}

{{- define "paramd.secretVolumes" -}}
{{- range $directory, $secret := . }}
- {name: {{ $directory }}, secret: {secretName: {{ $secret | quote }}, defaultMode: 288}} # 0440
{{- end }}
{{- end -}}
