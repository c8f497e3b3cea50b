image:
  # Where you have pushed ramet-operator and ramet-husk, such as registry.example/platform.
  registry: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in ramet-system.
  pullSecrets: []

operator:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  extraArgs: []

husk:
  # The nodes that are to run sandboxes.
  nodeSelector: {}
  tolerations:
    - {key: ramet.dev/kvm, operator: Exists, effect: NoSchedule}
  # Set no memory limit: Branches that it loads are charged to its pod.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # Of the sentinels too. A kubelet that is short of disk evicts and refuses all but critical pods.
  priorityClassName: system-node-critical
  # On a local disk: images, guests' writes, Branches and suspended sandboxes.
  stateDirectory: /var/lib/ramet
  # A directory on the nodes with images that `ramet-husk preload` has converted.
  preloadedImages: ""
  # On the node's own address.
  port: 7443
  metricsPort: 9464
  # Memory that guests must leave free, for the kubelet and other pods.
  reservedMemory: 1Gi
  # Each guest is promised its size divided by this, for pages that it has yet to write.
  overcommit: 8
  # What Ramet leaves free of stateDirectory's disk: a quantity or a percentage. By default a kubelet
  # evicts pods below 15%. On a disk that the kubelet doesn't use, 2% will do.
  reservedDisk: 16%
  # What guests leave free above that, so that they can still be suspended.
  diskHeadroom: 4%
  # Each guest is promised the size of its disks divided by this.
  diskOvercommit: 64
  # The most that any one guest may do. A Sandbox can ask for less. 0 is no limit.
  rateLimits:
    diskBytesPerSecond: 0
    diskOperationsPerSecond: 0
    networkBytesPerSecond: 0
  dormantVMMs: 16
  # host, x86-64-v2, x86-64-v3 or x86-64-v4. Mixed nodes need one that all of them meet.
  cpuBaseline: host
  # Never seen outside a node, and must not overlap any network that guests are to reach.
  guestCIDR: 100.127.0.0/16
  # All of your pod, service and node ranges. Only a rule that lies within one opens it to a guest.
  # Without them, every private range is taken for the cluster's.
  clusterCIDRs: []
  # Closed to guests, whatever their rules.
  blockedCIDRs: []
  # A ConfigMap in ramet-system whose ca.crt has private authorities of servers that get credentials.
  proxyCAConfigMap: ""
  # HOST:PORT of registries that speak plain HTTP.
  insecureRegistries: []
  # Tried in order before each registry, such as {docker.io: [mirror.example:5000/hub]}.
  registryMirrors: {}
  # A ConfigMap in ramet-system whose ca.crt has private authorities of registries and their proxy.
  registryCAConfigMap: ""
  # For pulls and pushes, and not for guests.
  registryProxy:
    url: ""
    # In place of url, for one with a password: a Secret in ramet-system with the key url.
    secretName: ""
    # Hosts, domains and ranges that are reached directly.
    noProxy: []
  # The nodes' paths in the kubelet's flags --image-credential-provider-config and
  # --image-credential-provider-bin-dir. Every namespace can then pull what the nodes can.
  credentialProviders:
    config: ""
    binDir: ""
  extraArgs: []

gateway:
  # Who may reach it through the API server, as `kubectl ramet exec` does. Each call needs a
  # sandbox's token too. Add your people's groups. Those who may edit the whole cluster need no entry.
  subjects:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts"}
  # A Secret in ramet-system with a certificate for ramet-gateway.ramet-system.svc. Without one it
  # serves TLS with the operator's own, which only clients that don't verify it accept.
  tlsSecretName: ""
  # Also serve plain HTTP, on port 80. e2b.ingress needs it.
  http: true
  # How long a replica that is being replaced lets commands and streams run on.
  shutdownSeconds: 3600

# Make pending pods for sandboxes that have no room, so that an autoscaler adds nodes.
autoscaling: true

e2b:
  # E2B's API, for whoever has a key. Creating a Secret in a namespace is then enough to use Ramet there.
  enabled: false
  # api.<domain> is the gateway, and <port>-<sandbox>.<domain> is a guest's port.
  domain: ""
  ingress:
    # Leads *.<domain> to the gateway.
    enabled: false
    className: ""
    # A Secret in ramet-system with a certificate for *.<domain>.
    tlsSecretName: ""
    # The controller must pass on large bodies, long streams and WebSockets without buffering them.
    annotations: {}

# For each namespace, unless its annotations ramet.dev/max-sandboxes, ramet.dev/max-cpus,
# ramet.dev/max-memory and ramet.dev/max-egress say otherwise.
limits:
  sandboxes: unlimited
  cpus: unlimited
  memory: unlimited
  # What its rules may open: unlimited, none, or a list such as "*.example.com:443 192.0.2.0/24".
  egress: unlimited

# How long a drain waits for a node's sandboxes and Branches to move. After that it goes ahead, and
# whatever is left ends with the node. The default is a year, so in effect no drain loses anything.
drainTimeout: 8760h

# The steps that builds have saved go when they have been unused for this long, or when a namespace's
# are over this size. A build's own result stays, and doesn't count.
buildCache:
  age: 168h
  size: 50Gi

# Of the certificates between the operator and the husks, which are renewed half way.
certificateLifetime: 720h

uninstall:
  # keep leaves every VM and Branch for a later install. clean ends the VMs and deletes all data.
  nodes: keep

monitoring:
  # These two need the Prometheus Operator's kinds.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}
