{{/* Values that cannot work, or that would lose state, stop Helm before it changes anything. */}}
{{- $storage := .Values.storage }}
{{- $etcd := .Values.etcd }}
{{- if not .Values.image.repository }}
{{- fail "set image.repository to where you have pushed the image that `./run image` makes" }}
{{- end }}
{{- if and .Values.gpu.enabled (not .Values.gpu.memory) }}
{{- fail "set gpu.memory, such as 80Gi, so that a pod has the time to save it" }}
{{- end }}
{{- if and .Values.gpu.memory (not .Values.gpu.enabled) }}
{{- fail "gpu.memory needs gpu.enabled" }}
{{- end }}
{{- if or (regexMatch "[:@][^/]*$" .Values.image.repository) (regexMatch "^[^@]*:" (toString .Values.image.tag)) }}
{{- fail "the tag belongs in image.tag, and a digest after it, as in 0.2.0@sha256:..." }}
{{- end }}
{{- $state := ternary .Values.gpu.memory .Values.memory .Values.gpu.enabled }}
{{- if and .Release.IsInstall (eq $storage.kind "volumes") (lt (include "paramd.bytes" $storage.size | int64) (include "paramd.bytes" $state | int64)) }}
{{- fail (printf "storage.size cannot hold one save of %s, and no upgrade can raise it" $state) }}
{{- end }}
{{- if contains "://" .Values.remote.path }}
{{- fail "remote.path is rclone's NAME:PATH, such as store:bucket/paramd, and not a URL" }}
{{- end }}
{{- if and (regexMatch "^[^/:]" .Values.remote.path) (not (or .Values.remote.secret .Values.extraEnv)) }}
{{- fail "remote.path names a remote that neither remote.secret nor extraEnv defines" }}
{{- end }}
{{- if ne (eq $storage.kind "shared") (not (empty $storage.claim)) }}
{{- fail "storage.kind=shared and storage.claim go together" }}
{{- end }}
{{- if and (eq $storage.kind "none") (not .Values.remote.path) }}
{{- fail "storage.kind=none needs remote.path, or no checkpoint would outlive its pod" }}
{{- end }}
{{- if and (eq $storage.kind "none") (not .Values.standbys) }}
{{- fail "storage.kind=none needs standbys, or a pod that restarts could lose its shard" }}
{{- end }}
{{- if and .Values.remote.secret (not .Values.remote.path) }}
{{- fail "remote.secret needs remote.path" }}
{{- end }}
{{- if ne (empty $etcd.user) (empty $etcd.passwordSecret) }}
{{- fail "etcd.user and etcd.passwordSecret go together" }}
{{- end }}
{{- if and (not $etcd.endpoints) (or $etcd.user $etcd.tlsSecret) }}
{{- fail "etcd.user and etcd.tlsSecret are for your own etcd, so they need etcd.endpoints" }}
{{- end }}
{{- range $etcd.endpoints }}
{{- if and (hasPrefix "https" .) (not $etcd.tlsSecret) }}
{{- fail "an https URL of etcd needs etcd.tlsSecret" }}
{{- else if and (hasPrefix "http:" .) (not $etcd.allowPlaintext) }}
{{- fail "whoever reaches an etcd without TLS can take a shard away; use https, or set etcd.allowPlaintext" }}
{{- end }}
{{- end }}

{{- $name := include "paramd.name" . }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-etcd" $name) }}
{{- if or $etcd.endpoints (ne (int .spec.replicas) (int $etcd.members)) }}
{{- fail (printf "this release's map is in its own etcd, of %d members; no upgrade can replace or resize that" (int .spec.replicas)) }}
{{- end }}
{{- end }}
{{- with $running := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- range $key, $value := include "paramd.fixed" $ | fromYaml }}
{{- $before := get $running.data $key }}
{{- if ne $before $value }}
{{- fail (printf "%s is '%s' in this release, and pods with another value could not join its cluster or find its state" $key $before) }}
{{- end }}
{{- end }}
{{- end }}
