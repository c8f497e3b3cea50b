apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxpools.ramet.dev
  annotations:
    # Deleting this would delete every object of the kind.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: ramet.dev
  scope: Namespaced
  names:
    kind: SandboxPool
    listKind: SandboxPoolList
    plural: sandboxpools
    singular: sandboxpool
    shortNames: [sbp]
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
        - jsonPath: .spec.template.image
      additionalPrinterColumns:
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Image, type: string, priority: 1, jsonPath: .spec.template.image}
        - {name: Nodes, type: string, priority: 1, jsonPath: .status.nodes}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: >-
            A template that is built once, and VMs from it that run ahead of need. A Sandbox with
            source.fromPool takes one for itself.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.size() <= 45
              message: its template is named after it, so the name can have at most 45 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What to keep ready. All of it can change.
              type: object
              required: [template]
              properties:
                replicas:
                  description: How many members run unclaimed. With none left, a claim is restored.
                  type: integer
                  minimum: 0
                  maximum: 1000
                  default: 1
                template:
                  description: >-
                    A change builds a new template, and then replaces the idle members. Claimed ones
                    are left alone.
                  type: object
                  x-kubernetes-validations:
                    - {rule: has(self.image) != has(self.fromBuild), message: give exactly one of image and fromBuild}
                    - rule: has(self.image) || !(has(self.command) || has(self.volumes) || has(self.imagePullSecrets))
                      message: command, volumes and imagePullSecrets go only with image
                  properties:
                    image:
                      description: An OCI image for linux/amd64. A tag is resolved once for each build.
                      type: string
                      maxLength: 512
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._:/@+-]*$
                    fromBuild:
                      description: A TemplateBuild in this namespace. Each new result of it makes a new template.
                      type: object
                      required: [name]
                      properties:
                        name:
                          description: The TemplateBuild's name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    init:
                      description: >-
                        Commands that run once, in order, as root and with no shell, before the
                        command. One that exits with other than 0 fails the build.
                      type: array
                      maxItems: 8
                      items:
                        type: array
                        minItems: 1
                        maxItems: 64
                        items: {type: string, maxLength: 16384}
                    command:
                      description: >-
                        The program to start once, which runs on in every member. The default is the
                        image's entrypoint and cmd.
                      type: array
                      minItems: 1
                      maxItems: 256
                      items: {type: string, maxLength: 131071}
                    env:
                      description: Variables. None comes from a Secret; give those to each claim.
                      type: array
                      maxItems: 256
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name]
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
                    imagePullSecrets:
                      description: Secrets of type kubernetes.io/dockerconfigjson for pulling the image.
                      type: array
                      maxItems: 8
                      items:
                        type: object
                        required: [name]
                        properties:
                          name:
                            description: The name of a Secret in this namespace.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    nodeSelector:
                      description: Labels that the nodes of its members and claims must have.
                      type: object
                      maxProperties: 32
                      additionalProperties: {type: string, maxLength: 63}
                    resources:
                      description: >-
                        The size of each VM. The default is 1 vCPU, 512Mi of memory and 4Gi of disk.
                      type: object
                      properties:
                        cpu:
                          description: The number of vCPUs, 1 to 8. A fraction such as 500m is rounded up.
                          x-kubernetes-int-or-string: true
                          maxLength: 32
                          default: 1
                          x-kubernetes-validations:
                            - rule: >-
                                isQuantity(string(self)) &&
                                quantity(string(self)).isGreaterThan(quantity('0')) &&
                                !quantity(string(self)).isGreaterThan(quantity('8'))
                              message: cpu must be a number of vCPUs from 1 to 8
                        memory:
                          description: The guest's RAM, 128Mi to 32Gi, rounded up to a multiple of 2Mi.
                          x-kubernetes-int-or-string: true
                          maxLength: 32
                          default: 512Mi
                          x-kubernetes-validations:
                            - rule: >-
                                isQuantity(string(self)) &&
                                !quantity(string(self)).isLessThan(quantity('128Mi')) &&
                                !quantity(string(self)).isGreaterThan(quantity('32Gi'))
                              message: memory must be from 128Mi to 32Gi, with a unit of Mi, Gi, M or G
                        disk:
                          description: >-
                            The size of the root file system, image included, 64Mi to 1Ti. Only what is
                            written takes space on the node.
                          x-kubernetes-int-or-string: true
                          maxLength: 32
                          default: 4Gi
                          x-kubernetes-validations:
                            - rule: >-
                                isQuantity(string(self)) &&
                                !quantity(string(self)).isLessThan(quantity('64Mi')) &&
                                !quantity(string(self)).isGreaterThan(quantity('1Ti'))
                              message: disk must be from 64Mi to 1Ti, with a unit of Mi, Gi, M or G
                    volumes:
                      description: Extra disks, each with an empty ext4 file system.
                      type: array
                      maxItems: 4
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      x-kubernetes-validations:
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
                        What the init steps can reach, and claims that have no rules of their own. The
                        default is nothing.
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
                      description: A probe that must pass before the template is saved.
                      type: object
                      default: {}
                      x-kubernetes-validations:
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
                          description: How long the init steps and the probe can take together.
                          type: integer
                          minimum: 1
                          maximum: 3600
                          default: 600
            status:
              description: What the operator last saw.
              type: object
              # kstatus would read an object with no status as healthy.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  description: The metadata.generation that has been acted on, or -1.
                  type: integer
                  format: int64
                conditions:
                  description: Ready, and while they hold Reconciling and Stalled.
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
                      reason:
                        description: The cause, as one word for programs.
                        type: string
                        maxLength: 1024
                      message: {description: What happened and what to do., type: string, maxLength: 32768}
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The metadata.generation that it was set for.
                        type: integer
                        format: int64
                replicas: {description: How many members have a node., type: integer}
                readyReplicas: {description: How many of them run and can be claimed., type: integer}
                branch: {description: The Branch that claims start from now., type: string}
                templateDigest: {description: That Branch's digest., type: string}
                nodes:
                  description: The nodes that keep members.
                  type: array
                  items: {type: string}
                selector: {description: The label selector of its builder and Branches., type: string}
