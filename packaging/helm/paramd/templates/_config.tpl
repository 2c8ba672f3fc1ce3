{{/* paramd.conf. The numbers of shards and standbys are not here, so that a resize restarts no pod. */}}
{{- define "paramd.config" -}}
{{- $etcd := .Values.etcd -}}
{{- $own := dict
  "cluster-name" (include "paramd.clusterName" .)
  "listen" "0.0.0.0:7470"
  "metrics" "0.0.0.0:9470"
  "probes" "0.0.0.0:8470"
  "data-dir" "/var/lib/paramd"
  "device" (ternary "cuda:0" "cpu" .Values.gpu.enabled)
  "stop-timeout" (include "paramd.stopSeconds" .)
  "checkpoint-remote" .Values.remote.path
  "auto-reload" .Values.security.enabled
  "insecure" (or (not .Values.security.enabled) $etcd.allowPlaintext)
  "etcd" (join ", " $etcd.endpoints)
  "etcd-user" $etcd.user
  "etcd-password-file" (ternary "" "/etc/paramd/etcd-user/password" (empty $etcd.passwordSecret))
  "etcd-ca" (ternary "" "/etc/paramd/etcd/ca.crt" (empty (include "paramd.etcdSecret" .))) -}}
{{- if not $etcd.endpoints -}}
{{- $urls := list -}}
{{- range until (int $etcd.members) -}}
{{- $urls = append $urls (printf "https://%s-etcd-%d.%s:2379" (include "paramd.name" $) . (include "paramd.etcdHost" $)) -}}
{{- end -}}
{{- $_ := set $own "etcd" (join ", " $urls) -}}
{{- end -}}
{{- range $key, $file := dict "etcd-cert" "tls.crt" "etcd-key" "tls.key" -}}
{{- $_ := set $own $key (ternary (printf "/etc/paramd/etcd/%s" $file) "" (or $etcd.clientCertificate (empty $etcd.endpoints))) -}}
{{- end -}}
{{- range $key, $file := dict "tls-cert" "tls/tls.crt" "tls-key" "tls/tls.key" "tls-ca" "tls/ca.crt" "reader-token-file" "tokens/reader" "worker-token-file" "tokens/worker" "admin-token-file" "tokens/admin" -}}
{{- $_ := set $own $key (ternary (printf "/etc/paramd/%s" $file) "" $.Values.security.enabled) -}}
{{- end -}}

{{- $cpu := toString .Values.cpu -}}
{{- $given := dict "threads" (divf (trimSuffix "m" $cpu) (ternary 1000 1 (hasSuffix "m" $cpu)) | ceil | int | max 1) -}}
{{- range $written, $value := .Values.settings -}}
{{- $key := replace "_" "-" $written -}}
{{- if or (hasKey $own $key) (has $key (list "shards" "standbys" "advertise" "zone" "cluster" "shard")) -}}
{{- fail (printf "settings.%s is the chart's to set: see its other values" $written) -}}
{{- end -}}
{{- if eq $key "tls-client-ca" -}}
{{- fail "the chart does not support client certificates; its clients have tokens" -}}
{{- end -}}
{{- if regexMatch "[A-Z]" $key -}}
{{- fail (printf "settings.%s is written %s, as in paramd.conf" $written (kebabcase $key)) -}}
{{- end -}}
{{- if regexMatch "[\r\n]" (print $key $value) -}}
{{- fail (printf "settings.%s must be one line" $written) -}}
{{- end -}}
{{- $_ := set $given $key $value -}}
{{- end -}}

{{- range $key, $value := $own }}
{{- if $value }}
{{ $key }} = {{ $value }}
{{- end }}
{{- end }}
{{- range $key, $value := $given }}
{{ $key }} = {{ include "paramd.text" $value }}
{{- end }}
{{- end -}}
