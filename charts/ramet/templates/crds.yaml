{{- /* They are templates, since Helm never upgrades what is in a chart's crds folder. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
