{{- $name := include "paramd.name" . }}
{{- $labels := merge (include "paramd.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.monitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "paramd.selector" (list . "node") | nindent 6 }}
  endpoints:
    - port: metrics
      {{- if .Values.security.enabled }}
      scheme: https
      authorization:
        credentials: {name: {{ include "paramd.tokenSecret" . | quote }}, key: reader}
      tlsConfig:
        serverName: {{ include "paramd.host" . }}
        ca:
          secret: {name: {{ include "paramd.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
      # The alerts expect the job paramd, and one cluster's targets to differ only in `instance`.
      relabelings:
        - {targetLabel: job, replacement: paramd}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
