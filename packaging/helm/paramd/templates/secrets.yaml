{{/*
The Secrets that the user has not named. They are hooks, made only if they are missing, so Helm never
touches them again: an upgrade or a rollback must not undo a rotation.
*/}}
{{- $wanted := dict }}
{{- if and .Values.security.enabled (not .Values.security.tlsSecret) }}
{{- $_ := set $wanted (include "paramd.tlsSecret" .) (include "paramd.host" .) }}
{{- end }}
{{- if and .Values.security.enabled (not .Values.security.tokenSecret) }}
{{- $_ := set $wanted (include "paramd.tokenSecret" .) "" }}
{{- end }}
{{- if not .Values.etcd.endpoints }}
{{- $_ := set $wanted (include "paramd.etcdSecret" .) (include "paramd.etcdHost" .) }}
{{- end }}

{{- range $name, $host := $wanted }}
{{- if not (lookup "v1" "Secret" $.Release.Namespace $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "paramd.labels" (list $ "secret") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    # In place of the default, which would replace the Secret when this revision is applied again.
    helm.sh/hook-delete-policy: hook-failed
data:
  {{- if $host }}
  {{- $authority := genCA (printf "%s authority" $name) 3650 }}
  {{- $certificate := genSignedCert $name nil (list $host (printf "*.%s" $host)) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- else }}
  reader: {{ randAlphaNum 48 | b64enc }} # Prometheus would send a newline too
  {{- range list "worker" "admin" }}
  {{ . }}: {{ printf "%s\n" (randAlphaNum 48) | b64enc }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
