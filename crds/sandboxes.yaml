apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxes.ramet.dev
  annotations:
    # Deleting this would delete every object of the kind.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: ramet.dev
  scope: Namespaced
  names:
    kind: Sandbox
    listKind: SandboxList
    plural: sandboxes
    singular: sandbox
    shortNames: [sbx]
    categories: [ramet]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      selectableFields:
        - jsonPath: .status.phase
        - jsonPath: .status.nodeName
        - jsonPath: .spec.source.fromSandbox.name
        - jsonPath: .spec.source.fromBranch.name
        - jsonPath: .spec.source.fromPool.name
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: From, type: string, jsonPath: .spec.source.fromSandbox.name}
        - {name: Children, type: integer, jsonPath: .status.readyReplicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Branch, type: string, priority: 1, jsonPath: .status.branch}
        - {name: Pool, type: string, priority: 1, jsonPath: .spec.source.fromPool.name}
        - {name: Image, type: string, priority: 1, jsonPath: .spec.source.image}
        - {name: Node, type: string, priority: 1, jsonPath: .status.nodeName}
        - {name: Pause, type: string, priority: 1, jsonPath: .status.forkPoint.pause}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: >-
            A Linux microVM, started from an image, a pool or a Branch, or forked from a running Sandbox.
            With spec.replicas it is a group, which forks its source once and owns a Sandbox for each copy.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.size() <= 63
              message: the name is also a host name and a label, so it can have at most 63 characters
            - rule: >-
                !has(self.spec.source.fromSandbox) ||
                self.spec.source.fromSandbox.name != self.metadata.name
              message: a Sandbox can't be forked from itself; give the fork another name
            - rule: >-
                !has(self.spec.ports) || self.metadata.name.matches('^[a-z][-a-z0-9]*$')
              message: with ports the name is also a Service's, so it must begin with a letter and have no dots
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: >-
                What to run. Only resources, network, ports, checkpoint, suspend, idleTimeout, ttl,
                ttlSecondsAfterFinished, forkPointRetention and the number of replicas can change.
              type: object
              required: [source]
              x-kubernetes-validations:
                - rule: has(self.source.image) || !has(self.command)
                  fieldPath: .command
                  message: command goes with source.image only; a fork carries on its source's
                - rule: has(self.source.image) || !has(self.volumes)
                  fieldPath: .volumes
                  message: volumes goes with source.image only; a fork has its source's
                - rule: has(self.source.image) || !has(self.imagePullSecrets)
                  fieldPath: .imagePullSecrets
                  message: imagePullSecrets goes with source.image only; a fork pulls nothing
                - rule: '!has(self.source.image) && !has(self.source.fromPool) || !has(self.replicas)'
                  fieldPath: .replicas
                  message: replicas goes with fromSandbox, fromBranch or fromBuild; start one Sandbox and fork it
                - rule: has(self.replicas) == has(oldSelf.replicas)
                  fieldPath: .replicas
                  message: replicas can't be added or removed; fork this Sandbox into a new group
                # A field's own rule is skipped when the field is added or removed.
                - rule: has(self.restartPolicy) == has(oldSelf.restartPolicy)
                  message: restartPolicy is immutable
                - rule: has(self.command) == has(oldSelf.command)
                  message: command is immutable
                - rule: has(self.volumes) == has(oldSelf.volumes)
                  message: volumes is immutable
                - rule: has(self.env) == has(oldSelf.env)
                  message: env is immutable
                - rule: has(self.hooks) == has(oldSelf.hooks)
                  message: hooks is immutable
                - rule: has(self.readiness) == has(oldSelf.readiness)
                  message: readiness is immutable
                - rule: has(self.imagePullSecrets) == has(oldSelf.imagePullSecrets)
                  message: imagePullSecrets is immutable
                - rule: has(self.secretFiles) == has(oldSelf.secretFiles)
                  message: secretFiles is immutable
                - rule: has(self.nodeSelector) == has(oldSelf.nodeSelector)
                  message: nodeSelector is immutable
                - rule: has(self.rateLimits) == has(oldSelf.rateLimits)
                  message: rateLimits is immutable
              properties:
                source:
                  description: Where the VM comes from. Give exactly one.
                  type: object
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: source is immutable}
                    - rule: >-
                        [has(self.image), has(self.fromSandbox), has(self.fromBranch),
                        has(self.fromPool), has(self.fromBuild)].exists_one(x, x)
                      message: give exactly one of image, fromSandbox, fromBranch, fromPool and fromBuild
                  properties:
                    image:
                      description: An OCI image for linux/amd64, such as python:3.12-slim.
                      type: string
                      maxLength: 512
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._:/@+-]*$
                    fromSandbox:
                      description: A running or suspended Sandbox in this namespace, to be forked.
                      type: object
                      required: [name]
                      properties:
                        name:
                          description: The Sandbox's name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    fromBranch:
                      description: A Branch in this namespace, to start from.
                      type: object
                      required: [name]
                      properties:
                        name:
                          description: The Branch's name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    fromPool:
                      description: A SandboxPool in this namespace, to claim a member of.
                      type: object
                      required: [name]
                      properties:
                        name:
                          description: The SandboxPool's name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    fromBuild:
                      description: A TemplateBuild in this namespace, to start from its latest result.
                      type: object
                      required: [name]
                      properties:
                        name:
                          description: The TemplateBuild's name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                resources:
                  description: >-
                    The size of the VM. The default is its source's, or for an image 1 vCPU, 512Mi of
                    memory and 4Gi of disk. Memory and disk can grow while it runs, and vCPUs at a restart.
                  type: object
                  properties:
                    cpu:
                      description: The number of vCPUs, 1 to 8. A fraction such as 500m is rounded up.
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) &&
                            quantity(string(self)).isGreaterThan(quantity('0')) &&
                            !quantity(string(self)).isGreaterThan(quantity('8'))
                          message: cpu must be a number of vCPUs from 1 to 8
                        - rule: >-
                            !isQuantity(string(self)) ||
                            !quantity(string(self)).isLessThan(quantity(string(oldSelf)))
                          message: cpu can only grow; start a new Sandbox for a smaller machine
                    memory:
                      description: The guest's RAM, 128Mi to 32Gi, rounded up to a multiple of 2Mi.
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) &&
                            !quantity(string(self)).isLessThan(quantity('128Mi')) &&
                            !quantity(string(self)).isGreaterThan(quantity('32Gi'))
                          message: memory must be from 128Mi to 32Gi, with a unit of Mi, Gi, M or G
                        - rule: >-
                            !isQuantity(string(self)) ||
                            !quantity(string(self)).isLessThan(quantity(string(oldSelf)))
                          message: memory can only grow; start a new Sandbox for a smaller machine
                    disk:
                      description: >-
                        The size of the root file system, image included, 64Mi to 1Ti. Only what is
                        written takes space on the node.
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) &&
                            !quantity(string(self)).isLessThan(quantity('64Mi')) &&
                            !quantity(string(self)).isGreaterThan(quantity('1Ti'))
                          message: disk must be from 64Mi to 1Ti, with a unit of Mi, Gi, M or G
                        - rule: >-
                            !isQuantity(string(self)) ||
                            !quantity(string(self)).isLessThan(quantity(string(oldSelf)))
                          message: disk can only grow; start a new Sandbox for a smaller machine
                command:
                  description: >-
                    The program to start and its arguments, with source.image only. No shell is
                    involved. The default is the image's entrypoint and cmd. The sandbox stays up
                    when it exits.
                  type: array
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: command is immutable}
                  minItems: 1
                  maxItems: 256
                  items: {type: string, maxLength: 131071}
                restartPolicy:
                  description: >-
                    When the command is started again after it exits. Unless it is Never, a guest that
                    stops also boots again from its disk. The default is its source's, or else Never.
                  type: string
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: restartPolicy is immutable}
                  enum: [Never, OnFailure, Always]
                imagePullSecrets:
                  description: >-
                    Secrets of type kubernetes.io/dockerconfigjson for pulling source.image. They
                    never enter the guest, so they don't make it a holder of secrets.
                  type: array
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: imagePullSecrets is immutable}
                  maxItems: 8
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: &secretName
                        description: The name of a Secret in this namespace.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                env:
                  description: >-
                    Variables for the commands started from now on, added to those of the image or
                    the source. Processes that a fork inherits keep their own.
                  type: array
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: env is immutable}
                  maxItems: 256
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-validations:
                      - rule: '!has(self.value) || !has(self.valueFrom)'
                        message: give value or valueFrom, not both
                    properties:
                      name:
                        description: The variable's name, in printable ASCII without "=".
                        type: string
                        maxLength: 256
                        pattern: ^[ -<>-~]+$
                      value:
                        description: The value, taken literally. The default is empty.
                        type: string
                        maxLength: 65536
                      valueFrom:
                        description: Takes the value from a Secret, which makes this a holder of secrets.
                        type: object
                        required: [secretKeyRef]
                        properties:
                          secretKeyRef: &secretKeyRef
                            description: One key of a Secret. It is read once, when the VM starts.
                            type: object
                            required: [name, key]
                            properties:
                              name: *secretName
                              key:
                                description: The key within the Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                secretFiles:
                  description: Files to write in the guest, which make it a holder of secrets.
                  type: array
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: secretFiles is immutable}
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [path]
                  items:
                    type: object
                    required: [path, secretKeyRef]
                    properties:
                      path:
                        description: The file's absolute path.
                        type: string
                        maxLength: 1024
                        x-kubernetes-validations:
                          - rule: self.matches('^(/[^/]+)+$') && !self.matches('/[.][.]?(/|$)')
                            message: path must be the absolute path of a file, without . or ..
                      secretKeyRef: *secretKeyRef
                volumes:
                  description: Extra disks, each with an empty ext4 file system, with source.image only.
                  type: array
                  maxItems: 4
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: volumes is immutable}
                    - rule: >-
                        self.all(a, self.exists_one(b,
                        (b.mountPath + '/').startsWith(a.mountPath + '/')))
                      message: no volume's mountPath can be the same as another's or inside it
                  items:
                    type: object
                    required: [name, mountPath]
                    properties:
                      name:
                        description: The volume's name, a DNS label.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      mountPath:
                        description: The absolute path at which it is mounted.
                        type: string
                        maxLength: 1024
                        x-kubernetes-validations:
                          - rule: self.matches('^(/[^/]+)+$') && !self.matches('/[.][.]?(/|$)')
                            message: >-
                              mountPath must be an absolute path below /, without ., .. or a
                              trailing slash
                          - rule: "!self.matches('^/(run$|(proc|sys|dev|run/ramet)(/|$))')"
                            message: mountPath can't be /run, or in /proc, /sys, /dev or /run/ramet
                      size:
                        description: Its size, 16Mi to 1Ti. Only what is written takes space on the node.
                        x-kubernetes-int-or-string: true
                        maxLength: 32
                        default: 1Gi
                        x-kubernetes-validations:
                          - rule: >-
                              isQuantity(string(self)) &&
                              !quantity(string(self)).isLessThan(quantity('16Mi')) &&
                              !quantity(string(self)).isGreaterThan(quantity('1Ti'))
                            message: size must be from 16Mi to 1Ti, with a unit of Mi, Gi, M or G
                      forkPolicy:
                        description: >-
                          What a fork finds there. Clone is a private copy as of the fork point.
                          Fresh is an empty file system; files that were open keep a private copy of
                          the old one, so it hides nothing.
                        type: string
                        enum: [Clone, Fresh]
                        default: Clone
                network:
                  description: >-
                    What the guest can reach. Without it a fork has its source's rules, and a
                    sandbox started from an image reaches nothing.
                  type: object
                  properties:
                    egress:
                      description: The destinations that are allowed. An empty list allows none.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        x-kubernetes-validations:
                          - &one-destination
                            rule: has(self.host) != has(self.cidr)
                            message: give exactly one of host and cidr
                          - rule: '!has(self.headers) || has(self.host) && self.host != "*"'
                            message: headers need a host, and not "*"
                          - rule: has(self.headers) || !has(self.allowPlainHTTP) || !self.allowPlainHTTP
                            message: allowPlainHTTP is only for a rule with headers
                        properties:
                          host:
                            description: >-
                              A host name, or "*." and a domain for every name below it. "*" alone is the
                              internet: all public names and addresses.
                            type: string
                            maxLength: 253
                            x-kubernetes-validations:
                              - rule: >-
                                  self.matches('^([*]|([*][.])?([\\w-]{1,63}[.])*[\\w-]{1,63}[.]?)$')
                                message: &host-message >-
                                  host must be a name such as example.com or *.example.com, with no
                                  scheme, port or path
                              - &no-address
                                rule: '!isIP(self)'
                                message: an address goes in cidr, with /32 after it
                          cidr: &cidr
                            description: A range of IPv4 addresses, such as 192.0.2.0/24.
                            type: string
                            maxLength: 43
                            x-kubernetes-validations:
                              - rule: isCIDR(self) && !self.contains(':')
                                message: >-
                                  cidr must be an IPv4 range such as 192.0.2.0/24; for one address
                                  add /32
                          ports: &rule-ports
                            description: The ports that it is for. The default is all of them.
                            type: array
                            minItems: 1
                            maxItems: 64
                            items: {type: integer, minimum: 1, maximum: 65535}
                          headers:
                            description: >-
                              The node sets these on each HTTPS request to the host. The guest never has
                              their values.
                            type: array
                            minItems: 1
                            maxItems: 8
                            items:
                              type: object
                              required: [name, secretKeyRef]
                              properties:
                                name:
                                  description: The header's name, such as Authorization.
                                  type: string
                                  maxLength: 64
                                  pattern: ^[-A-Za-z0-9_.]+$
                                  x-kubernetes-validations:
                                    - rule: >-
                                        !(self.lowerAscii() in
                                        ['host', 'connection', 'content-length', 'transfer-encoding', 'upgrade'])
                                      message: that header says where a request goes or ends, and can't be set
                                prefix:
                                  description: What goes before the value, such as "Bearer ".
                                  type: string
                                  maxLength: 256
                                  pattern: ^[ -~]*$
                                secretKeyRef:
                                  description: The key of a Secret in this namespace that has the value.
                                  type: object
                                  required: [name, key]
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      type: string
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    key:
                                      description: The key in its data.
                                      type: string
                                      maxLength: 253
                                      pattern: ^[-._a-zA-Z0-9]+$
                          allowPlainHTTP:
                            description: Set the headers on requests without TLS too, which anyone on the way can read.
                            type: boolean
                    deny:
                      description: Destinations that are closed, whatever egress allows.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        x-kubernetes-validations: [*one-destination]
                        properties:
                          host:
                            description: A host name, or "*." and a domain for every name below it.
                            type: string
                            maxLength: 253
                            x-kubernetes-validations:
                              - rule: >-
                                  self.matches('^([*][.])?([\\w-]{1,63}[.])*[\\w-]{1,63}[.]?$')
                                message: *host-message
                              - *no-address
                          cidr: *cidr
                          ports: *rule-ports
                readiness:
                  description: A probe that must pass once, after the hooks, for the sandbox to be Ready.
                  type: object
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: readiness is immutable}
                    - rule: >-
                        [has(self.exec), has(self.tcpSocket), has(self.httpGet)].filter(x, x).size() <= 1
                      message: give at most one of exec, tcpSocket and httpGet
                  properties:
                    exec:
                      description: Passes when a command exits with 0.
                      type: object
                      required: [command]
                      properties:
                        command:
                          description: The program and its arguments. No shell is involved.
                          type: array
                          minItems: 1
                          maxItems: 64
                          items: {type: string, maxLength: 16384}
                    tcpSocket:
                      description: Passes when a port in the guest accepts a connection.
                      type: object
                      required: [port]
                      properties:
                        port: &port
                          description: The port's number.
                          type: integer
                          minimum: 1
                          maximum: 65535
                    httpGet:
                      description: Passes when a server in the guest answers with 200 to 399.
                      type: object
                      required: [port]
                      properties:
                        port: *port
                        path:
                          description: The path to ask for, percent-encoded.
                          type: string
                          maxLength: 1024
                          pattern: ^/[!-~]*$
                          default: /
                    timeoutSeconds:
                      description: How long the hooks and the probe can take together.
                      type: integer
                      minimum: 1
                      maximum: 3600
                      default: 60
                rateLimits:
                  description: >-
                    The most that the guest may do in a second. Each can only lower its node's own
                    limit. A fork doesn't inherit them.
                  type: object
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: rateLimits is immutable}
                  properties:
                    diskBytesPerSecond:
                      description: Of reads and writes together, such as 100Mi.
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations: &byteRate
                        - rule: >-
                            isQuantity(string(self)) &&
                            !quantity(string(self)).isLessThan(quantity('64k')) &&
                            !quantity(string(self)).isGreaterThan(quantity('1Ti'))
                          message: a rate must be from 64k to 1Ti bytes, with a unit of Ki, Mi, Gi, k, M or G
                    diskOperationsPerSecond:
                      description: Of reads and writes together.
                      type: integer
                      minimum: 10
                      maximum: 100000000
                    networkBytesPerSecond:
                      description: In each direction, such as 10Mi.
                      x-kubernetes-int-or-string: true
                      maxLength: 32
                      x-kubernetes-validations: *byteRate
                checkpoint:
                  description: >-
                    Saves the VM from time to time, off its node. If the node dies or reboots, the
                    sandbox comes back from the last such checkpoint. A group's applies to the
                    children that have none.
                  type: object
                  required: [interval]
                  properties:
                    interval:
                      description: From the end of one checkpoint to the next, from 10s to 8760h.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: >-
                            self.matches('^([0-9]{1,9}([.][0-9]+)?(ms|s|m|h))+$') &&
                            duration(self) >= duration('10s') && duration(self) <= duration('8760h')
                          message: interval must be from 10s to 8760h, in h, m or s, such as 5m
                    failoverAfter:
                      description: How long a silent node is waited for, from 40s to 8760h.
                      type: string
                      maxLength: 32
                      default: 1m
                      x-kubernetes-validations:
                        - rule: >-
                            self.matches('^([0-9]{1,9}([.][0-9]+)?(ms|s|m|h))+$') &&
                            duration(self) >= duration('40s') && duration(self) <= duration('8760h')
                          message: failoverAfter must be from 40s to 8760h, in h, m or s, such as 5m
                    repository:
                      description: >-
                        An OCI repository to push each checkpoint to. Without it, each is copied to
                        another node.
                      type: string
                      maxLength: 400
                      x-kubernetes-validations:
                        - rule: self.matches('^[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)+$')
                          message: repository must be such as registry.example/team/checkpoints, with no tag
                    registrySecrets:
                      description: Secrets of type kubernetes.io/dockerconfigjson, for repository.
                      type: array
                      maxItems: 8
                      items:
                        type: object
                        required: [name]
                        properties:
                          name: *secretName
                suspend:
                  description: >-
                    Saves the VM, or all of a group's, to its node's disk and frees its memory. False
                    resumes it, with its identity but a new address.
                  type: boolean
                idleTimeout:
                  description: >-
                    Suspends the VM once it has had no request, no command but its own and no open
                    connection for this long: 1s to 8760h. The next request wakes it. A group's
                    applies to the children that have none.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]+)?(ms|s|m|h))+$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('8760h')
                      message: idleTimeout must be from 1s to 8760h, in h, m or s, such as 90s or 1h30m
                ttl:
                  description: >-
                    Ends the VM, or all of a group's, this long after it was first Ready: 1s to
                    8760h. The object stays, so that a GitOps tool doesn't start it again.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,9}([.][0-9]+)?(ms|s|m|h))+$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('8760h')
                      message: ttl must be from 1s to 8760h, in h, m or s, such as 90s or 1h30m
                ttlSecondsAfterFinished:
                  description: >-
                    Deletes the object this long after it has expired or failed. Don't set it on one
                    that a GitOps tool manages, which would apply it again and so start it again.
                  type: integer
                  minimum: 0
                  maximum: 31536000
                ports:
                  description: >-
                    TCP ports of the guest, which a Service of the sandbox's name leads to. Each child
                    of a group gets its own.
                  type: array
                  minItems: 1
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port]
                  x-kubernetes-validations:
                    - rule: >-
                        self.size() == 1 ||
                        self.all(a, has(a.name) && self.exists_one(b, has(b.name) && b.name == a.name))
                      message: with more than one port, each needs a name of its own
                  items:
                    type: object
                    required: [port]
                    properties:
                      name:
                        description: The port's name in the Service, a DNS label.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      port: *port
                      from:
                        description: >-
                          Who may connect through the Service. The default is the pods of the
                          sandbox's own namespace. The gateway always may, with a token.
                        type: array
                        minItems: 1
                        maxItems: 16
                        items:
                          type: object
                          minProperties: 1
                          maxProperties: 1
                          properties:
                            namespace:
                              description: The pods of this namespace.
                              type: string
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            cidr: *cidr
                nodeSelector:
                  description: >-
                    Labels that its node must have. Without it, a fork or a claim has its source's.
                  type: object
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: nodeSelector is immutable}
                  maxProperties: 32
                  additionalProperties: {type: string, maxLength: 63}
                replicas:
                  description: >-
                    Makes this a group of that many forks, all of one instant. The number can change,
                    but the field can't be added or removed.
                  type: integer
                  minimum: 0
                  maximum: 1000
                forkPointRetention:
                  description: >-
                    How long after the fork a group can still be scaled up: 0s to 8760h, or Forever.
                    The fork point holds memory on the node until then. A fork without replicas
                    frees it as soon as it runs.
                  type: string
                  maxLength: 32
                  default: 10m
                  x-kubernetes-validations:
                    - rule: >-
                        self == 'Forever' ||
                        self.matches('^([0-9]{1,9}([.][0-9]+)?(ms|s|m|h))+$') &&
                        duration(self) <= duration('8760h')
                      message: forkPointRetention must be Forever, or up to 8760h in h, m or s, such as 10m
                secretInheritance:
                  description: >-
                    What to do if the source holds secrets, which a fork would copy with its memory.
                    With deny the fork is rejected before the source is touched. Only with inherit does
                    a fork get the headers of the rules that it inherits.
                  type: string
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: secretInheritance is immutable; delete the Sandbox and apply it again
                  enum: [deny, inherit]
                  default: deny
                identity:
                  description: >-
                    How the guest is made distinct from its source. With unique, a step that fails
                    fails the fork. With best-effort it is only reported, unless it is the reseed.
                    With preserve, for debugging, only the token, address, entropy and clock change.
                  type: string
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: identity is immutable}
                  enum: [unique, best-effort, preserve]
                  default: unique
                hooks:
                  description: >-
                    Commands to run in order, as root and with no shell, after the identity reset and
                    before the workload runs. One that exits with other than 0 fails the fork.
                  type: array
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: hooks is immutable}
                  maxItems: 8
                  items:
                    type: array
                    minItems: 1
                    maxItems: 64
                    items: {type: string, maxLength: 16384}
                signalOnFork:
                  description: >-
                    Sends SIGUSR2 to those of the workload's processes that handle it, so that they
                    can reseed. PostgreSQL and nginx give that signal another meaning.
                  type: boolean
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: signalOnFork is immutable}
                  default: false
            status:
              description: What the operator last saw.
              type: object
              # kstatus would read an object with no status as healthy.
              default: {observedGeneration: -1, phase: Pending}
              properties:
                observedGeneration:
                  description: The metadata.generation that has been acted on, or -1.
                  type: integer
                  format: int64
                phase:
                  description: Where it is in its life. Terminated is final, and so is Failed but for a restart.
                  type: string
                  enum: [Pending, Starting, Running, Suspended, Terminated, Failed]
                conditions:
                  description: >-
                    Ready; Checkpointed, with a checkpoint policy; and while they hold Reconciling,
                    Stalled, ResizePending, Rebooted, Restored, Rejected and SecretsInherited.
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {description: Which condition., type: string, maxLength: 316}
                      status:
                        description: Whether it holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason: &reason
                        description: The cause, as one word for programs.
                        type: string
                        maxLength: 1024
                      message: &message
                        description: What happened and what to do.
                        type: string
                        maxLength: 32768
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The metadata.generation that it was set for.
                        type: integer
                        format: int64
                waiting:
                  description: What it waits for.
                  type: object
                  properties:
                    reason: *reason
                    until:
                      description: From when it is Stalled. The wait goes on.
                      type: string
                      format: date-time
                nodeName: {description: The node that holds the VM or fork point., type: string}
                address: {description: The guest's own IPv4 address., type: string}
                imageDigest: {description: The digest of the image that it descends from., type: string}
                branch:
                  description: The Branch that it, or an ancestor, last started from or rolled back to.
                  type: string
                rollback:
                  description: The answer to the annotation ramet.dev/rollback.
                  type: object
                  properties:
                    request: {description: The annotation's value., type: string}
                    time: {description: When it was answered., type: string, format: date-time}
                    failure:
                      description: Why the sandbox was left as it was.
                      type: object
                      properties:
                        reason: *reason
                        message: *message
                checkpoint:
                  description: Its latest checkpoint.
                  type: object
                  properties:
                    branch: {description: The Branch that holds it., type: string}
                    branchUID: {description: That Branch's UID., type: string}
                    time: {description: Its instant., type: string, format: date-time}
                    savedTime:
                      description: When it was complete, from which the interval counts.
                      type: string
                      format: date-time
                    next: {description: The number in the name of the next one., type: integer}
                failover:
                  description: The latest time that it came back from a checkpoint.
                  type: object
                  properties:
                    count: {description: How often it has done so., type: integer}
                    checkpointTime: {description: The checkpoint's instant., type: string, format: date-time}
                    fromNode: {description: The node that had the lost VM., type: string}
                    time: {description: When the new VM took over., type: string, format: date-time}
                readyTime:
                  description: When it was first Ready, from which ttl counts.
                  type: string
                  format: date-time
                finishTime:
                  description: When it expired or failed, from which ttlSecondsAfterFinished counts.
                  type: string
                  format: date-time
                nodeSelector:
                  description: The selector that applies, which is its own or else its source's.
                  type: object
                  additionalProperties: {type: string}
                tokenSecretName:
                  description: The Secret whose key "token" opens this sandbox at the gateway.
                  type: string
                holdsSecrets:
                  description: Whether it was given a Secret's contents or inherited some. It never clears.
                  type: boolean
                exitCode:
                  description: Set once the command has exited; 128 plus the number of a fatal signal.
                  type: integer
                restartCount: {description: How often the command has been started again., type: integer}
                reboot:
                  description: The times that the guest has booted again from its disk.
                  type: object
                  properties:
                    count: {description: How often it has done so., type: integer}
                    time: {description: When it last did., type: string, format: date-time}
                    cause: {description: Why its VM had stopped., type: string}
                    request:
                      description: The latest value of the annotation ramet.dev/restart that has been answered.
                      type: string
                    failure:
                      description: Why that was refused.
                      type: object
                      properties:
                        reason: *reason
                        message: *message
                credentialsVersion:
                  description: Changes when the node has been given new values for its rules' headers.
                  type: string
                keepsDisk:
                  description: Its VM has stopped, and it can be restarted or made a Branch.
                  type: boolean
                resources:
                  description: The size that the VM has.
                  type: object
                  properties:
                    cpu: {description: The number of vCPUs., type: string}
                    memory: {description: The guest's RAM., type: string}
                    disk: {description: The size of the root file system., type: string}
                incidents:
                  description: The first time that the guest met each of its own limits. It runs on.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    properties:
                      reason: {description: "OutOfMemory, TooManyProcesses, OutOfDisk or ConsoleFlooded.", type: string}
                      message: {description: What happened and what to do., type: string}
                      time: {description: When its node heard of it., type: string, format: date-time}
                forkSnapshotTaken:
                  description: Whether the fork point has been taken. It is never taken twice.
                  type: boolean
                forkPoint:
                  description: The instant of the source that this is a copy of.
                  type: object
                  properties:
                    id: {description: The same for all children of a group., type: string}
                    branchUID: {description: Set if the instant is a Branch's., type: string}
                    time: {description: When it was taken., type: string, format: date-time}
                    pause: {description: How long the source's workload stood still., type: string}
                    copiedInPause:
                      description: >-
                        True if the node has no userfaultfd to copy memory in the background with,
                        which makes the pause longer.
                      type: boolean
                    holdsSecrets: {description: Whether the source held secrets., type: boolean}
                    released:
                      description: On a group, true once forkPointRetention has passed.
                      type: boolean
                identity:
                  description: The steps of the identity reset.
                  type: object
                  properties:
                    applied:
                      description: The steps that the guest confirmed.
                      type: array
                      maxItems: 32
                      items: {type: string}
                    failed:
                      description: The steps that failed.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        properties:
                          step: {description: The step's name., type: string}
                          message: {description: Why it failed., type: string}
                timings:
                  description: >-
                    The node's time for each phase, such as 12.345ms. A group has those of the
                    slowest child that it last added.
                  type: object
                  properties:
                    capture: {description: Taking the fork point., type: string}
                    template:
                      description: Pulling the image and booting its template, or loading the Branch.
                      type: string
                    restore: {description: Loading the snapshot into a VM., type: string}
                    identity: {description: The reseed and the identity reset., type: string}
                    hooks: {description: Running the hooks., type: string}
                    readiness: {description: Waiting for the probe., type: string}
                    total: {description: All of these but capture., type: string}
                replicas: {description: How many children a group has., type: integer}
                readyReplicas: {description: How many of them are Ready., type: integer}
                selector: {description: The label selector of a group's children., type: string}
                observedReplicas:
                  description: >-
                    The spec.replicas that a group last acted on. Children are added only when
                    spec.replicas rises above it, so one that is deleted stays deleted.
                  type: integer
                nextIndex: {description: The index that a group's next child gets., type: integer}
                scaleUp:
                  description: The children that a group is adding together, or failed to add.
                  type: object
                  properties:
                    firstIndex:
                      description: The first one's index; they run up to nextIndex.
                      type: integer
                    previousReplicas:
                      description: What observedReplicas was before.
                      type: integer
                    uids:
                      description: Their UIDs, once all have been created.
                      type: array
                      maxItems: 1000
                      items: {type: string}
                    failure:
                      description: Why they are being removed again, or were.
                      type: object
                      properties:
                        reason: *reason
                        message: *message
