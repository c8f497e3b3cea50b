{{- $husk := .Values.husk }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ramet.metadata" (list . "husk") | nindent 2 }}
spec:
  selector:
    matchLabels: {ramet.dev/component: husk}
  # VMs run on while their husk is replaced. Two husks can't share a node, so there is no surge.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels:
        {{- include "ramet.labels" (list . "husk") | nindent 8 }}
      annotations:
        # It must outlast a scale-down, to move its node's guests.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: ramet-husk
      {{- include "ramet.scheduling" (list . "husk") | nindent 6 }}
      # The link from the guests' network namespace must outlive the pod, so it ends in the node's.
      hostNetwork: true
      # A PID namespace of the pod's own would take every VMM with it when the pod ends.
      hostPID: true
      # It pulls images with the node's resolver, as the kubelet does.
      dnsPolicy: Default
      # Ending at any moment is safe.
      terminationGracePeriodSeconds: 5
      containers:
        - name: husk
          image: {{ include "ramet.image" (list . "husk") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            # No narrower setting gives a pod these:
            # - /dev/kvm to run guests, /dev/net/tun for their taps, and /dev/userfaultfd to copy
            #   their memory in the background.
            # - The node's cgroup namespace, to put VMMs in cgroups outside the pod's.
            # - A writable /proc/sys, to turn on forwarding.
            # It also uses these capabilities:
            # - NET_ADMIN, for taps and nftables.
            # - CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD and SETFCAP, to unpack images as they are.
            # - SYS_ADMIN, SETUID, SETGID and SETPCAP, to jail VMMs, the proxy and pullers, and
            #   KILL to end VMMs, which are other users.
            # - SYS_CHROOT and SYS_PTRACE, to run credential providers in the node's root.
            # - SYS_RESOURCE, for its limit on descriptors.
            privileged: true
            readOnlyRootFilesystem: true
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- $proxy := $husk.registryProxy | default dict }}
            {{- if or $proxy.url $proxy.secretName }}
            # In upper case, which gRPC doesn't read.
            {{- range list "HTTP_PROXY" "HTTPS_PROXY" }}
            - name: {{ . }}
              {{- if $proxy.secretName }}
              valueFrom: {secretKeyRef: {name: {{ quote $proxy.secretName }}, key: url}}
              {{- else }}
              value: {{ quote $proxy.url }}
              {{- end }}
            {{- end }}
            - {name: NO_PROXY, value: {{ join "," $proxy.noProxy | quote }}}
            {{- end }}
          args:
            - serve
            - --node-name=$(NODE_NAME)
            - --listen=$(NODE_IP):{{ $husk.port }}
            - --advertise=$(NODE_IP):{{ $husk.port }}
            - --metrics-listen=$(NODE_IP):{{ $husk.metricsPort }}
            - --tls-dir=/tls
            - --cgroup=/cgroup/ramet
            - --reserved-memory={{ include "ramet.quantity" $husk.reservedMemory }}
            - --overcommit={{ $husk.overcommit }}
            - --reserved-disk={{ include "ramet.quantity" $husk.reservedDisk }}
            - --disk-headroom={{ include "ramet.quantity" $husk.diskHeadroom }}
            - --disk-overcommit={{ $husk.diskOvercommit }}
            {{- with $husk.rateLimits }}
            - --max-disk-rate={{ include "ramet.quantity" .diskBytesPerSecond }}
            - --max-disk-operations={{ include "ramet.quantity" .diskOperationsPerSecond }}
            - --max-network-rate={{ include "ramet.quantity" .networkBytesPerSecond }}
            {{- end }}
            - --dormant-vmms={{ $husk.dormantVMMs }}
            - --cpu-baseline={{ $husk.cpuBaseline }}
            - --guest-cidr={{ $husk.guestCIDR }}
            {{- range $husk.clusterCIDRs }}
            - --cluster-cidr={{ . }}
            {{- end }}
            {{- range $husk.blockedCIDRs }}
            - --blocked-cidr={{ . }}
            {{- end }}
            {{- if $husk.proxyCAConfigMap }}
            - --proxy-ca=/proxy-ca/ca.crt
            {{- end }}
            {{- range $husk.insecureRegistries }}
            - {{ printf "--insecure-registry=%s" . | quote }}
            {{- end }}
            {{- range $registry, $mirrors := $husk.registryMirrors }}
            {{- range $mirrors }}
            - {{ printf "--registry-mirror=%s=%s" $registry . | quote }}
            {{- end }}
            {{- end }}
            {{- if $husk.registryCAConfigMap }}
            - --registry-ca=/registry-ca/ca.crt
            {{- end }}
            {{- $providers := $husk.credentialProviders | default dict }}
            {{- if or $providers.config $providers.binDir }}
            {{- $both := "husk.credentialProviders needs both config and binDir" }}
            - {{ required $both $providers.config | print "--image-credential-provider-config=" | quote }}
            - {{ required $both $providers.binDir | print "--image-credential-provider-bin-dir=" | quote }}
            - --node-root=/proc/1/root
            {{- end }}
            {{- if $husk.preloadedImages }}
            - --preloaded-images=/images
            {{- end }}
            {{- range $husk.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ $husk.port }}}
            - {name: metrics, containerPort: {{ $husk.metricsPort }}}
          # A node that can't run guests stays Ready, so that it holds up no install or upgrade.
          # Its Lease says what is wrong, and so does `kubectl ramet doctor`.
          startupProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml $husk.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: state, mountPath: /var/lib/ramet}
            # The guests' network namespace is mounted there, and must outlive the pod too.
            - {name: run, mountPath: /run/ramet, mountPropagation: Bidirectional}
            - {name: cgroup, mountPath: /cgroup}
            {{- if $husk.preloadedImages }}
            - {name: images, mountPath: /images, readOnly: true}
            {{- end }}
            {{- if $husk.proxyCAConfigMap }}
            - {name: proxy-ca, mountPath: /proxy-ca, readOnly: true}
            {{- end }}
            {{- if $husk.registryCAConfigMap }}
            - {name: registry-ca, mountPath: /registry-ca, readOnly: true}
            {{- end }}
      volumes:
        # The operator makes and renews it.
        - {name: tls, secret: {secretName: ramet-husk-tls, defaultMode: 256}}
        # Branches outlive the pod and the node's boot.
        - {name: state, hostPath: {path: {{ quote $husk.stateDirectory }}, type: DirectoryOrCreate}}
        # The next husk finds running VMs by their sockets and its journal.
        - {name: run, hostPath: {path: /run/ramet, type: DirectoryOrCreate}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- with $husk.preloadedImages }}
        - {name: images, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with $husk.proxyCAConfigMap }}
        - {name: proxy-ca, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with $husk.registryCAConfigMap }}
        - {name: registry-ca, configMap: {name: {{ quote . }}}}
        {{- end }}
