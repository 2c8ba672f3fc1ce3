{{- $name := include "paramd.name" . }}
{{- $pods := include "paramd.pods" . }}
{{- $hooks := dict "before" "pre-upgrade,pre-rollback" "after" "post-install,post-upgrade,post-rollback" }}
{{- /* An upgrade that is known to remove no pod must go ahead even if no node answers. */}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if le (int .spec.replicas) (int $pods) }}
{{- $_ := set $hooks "before" "pre-rollback" }}
{{- end }}
{{- end }}
{{- $secrets := pick (include "paramd.secrets" . | fromYaml) "tls" "tokens" }}

{{- range $phase, $events := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-resize-{{ $phase }}
  labels: {{- include "paramd.labels" (list $ "resize") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: {{ int $.Values.resizeTimeoutSeconds }}
  backoffLimit: 1
  template:
    metadata:
      labels: {{- merge (include "paramd.selector" (list $ "resize") | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
    spec:
      {{- include "paramd.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: resize
          {{- include "paramd.container" $ | nindent 10 }}
          command: [tini, -g, --, sh, -c]
          args:
            - | {{- $.Files.Get "resize.sh" | replace "$" "$$" | nindent 14 }}
            - resize
            - {{ $phase }}
          env:
            - {name: SHARDS, value: {{ $.Values.shards | quote }}}
            - {name: STANDBYS, value: {{ $.Values.standbys | quote }}}
            - {name: PODS, value: {{ $pods | quote }}}
            - {name: SECONDS_ALLOWED, value: {{ int $.Values.resizeTimeoutSeconds | quote }}}
            {{- include "paramd.clientEnv" $ | nindent 12 }}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts: {{- include "paramd.secretMounts" $secrets | indent 12 }}
      volumes: {{- include "paramd.secretVolumes" $secrets | indent 8 }}
{{- end }}
