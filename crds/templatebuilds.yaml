apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templatebuilds.ramet.dev
  annotations:
    # Deleting this would delete every object of the kind.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: ramet.dev
  scope: Namespaced
  names:
    kind: TemplateBuild
    listKind: TemplateBuildList
    plural: templatebuilds
    singular: templatebuild
    shortNames: [tb]
    categories: [ramet]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      selectableFields:
        - jsonPath: .spec.template
      additionalPrinterColumns:
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Template, type: string, jsonPath: .spec.template}
        - {name: Step, type: integer, jsonPath: .status.step}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Tags, type: string, priority: 1, jsonPath: .spec.tags}
        - {name: Branch, type: string, priority: 1, jsonPath: .status.branch}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: >-
            Steps that are run in a sandbox, which is then saved while it runs. A Sandbox or a pool
            with fromBuild starts from that.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.size() <= 45
              message: its builder is named after it, so the name can have at most 45 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: >-
                All of it can change. A change to any but template and tags builds it again, while
                the earlier result stays in use.
              type: object
              properties:
                template:
                  description: Its name for E2B's clients. The default is the object's.
                  type: string
                  maxLength: 128
                  pattern: ^[^:\x00-\x1f]+$
                tags:
                  description: For E2B's clients. A tag means the last build to finish that has it.
                  type: array
                  maxItems: 64
                  default: [default]
                  items: {type: string, maxLength: 128, pattern: '^[^:,\x00-\x20]+$'}
                source:
                  description: What it begins with. Give exactly one. Until it has one, it waits.
                  type: object
                  x-kubernetes-validations:
                    - rule: >-
                        [has(self.image), has(self.fromBranch), has(self.fromPool),
                        has(self.fromBuild)].exists_one(x, x)
                      message: give exactly one of image, fromBranch, fromPool and fromBuild
                  properties:
                    image:
                      description: An OCI image for linux/amd64. Its own command is not run.
                      type: string
                      maxLength: 512
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._:/@+-]*$
                    fromBranch:
                      description: A Branch in this namespace.
                      type: object
                      required: [name]
                      properties: &named
                        name:
                          description: Its name.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    fromPool:
                      description: The template of a SandboxPool in this namespace.
                      type: object
                      required: [name]
                      properties: *named
                    fromBuild:
                      description: The result of another TemplateBuild in this namespace.
                      type: object
                      required: [name]
                      properties: *named
                login:
                  description: >-
                    The user that the steps begin as, in its home. It is made if it is missing, and
                    may use sudo. The default is the source's user and directory.
                  type: string
                  maxLength: 64
                steps:
                  description: >-
                    Taken in order. $NAME and ${NAME} are expanded in the values of env, and in
                    workdir, user and a copy's destination and owner.
                  type: array
                  maxItems: 512
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: >-
                          [has(self.run), has(self.copy), has(self.env), has(self.workdir),
                          has(self.user)].exists_one(x, x)
                        message: give exactly one of run, copy, env, workdir and user
                      - {rule: has(self.run) || !has(self.runAs), message: runAs goes with run}
                      - {rule: has(self.user) || !has(self.sudo), message: sudo goes with user}
                    properties:
                      run:
                        description: A program and its arguments, with no shell. It must exit with 0.
                        type: array
                        minItems: 1
                        maxItems: 256
                        items: &argument {type: string, maxLength: 131071}
                      runAs:
                        description: The user for this one command.
                        type: string
                        maxLength: 256
                      copy:
                        description: Files from an upload. Directories merge.
                        type: object
                        required: [upload, source, destination]
                        properties:
                          upload:
                            description: The name under which a tar file was sent to the gateway.
                            type: string
                            maxLength: 128
                            pattern: ^[-_A-Za-z0-9]+$
                          source:
                            description: A path or a pattern in it. A directory stands for its contents.
                            type: string
                            minLength: 1
                            maxLength: 4096
                          destination:
                            description: Where they go. With a final slash it is a directory.
                            type: string
                            minLength: 1
                            maxLength: 4096
                          owner:
                            description: A user, or user:group. The default is root.
                            type: string
                            maxLength: 256
                          mode:
                            description: In octal, such as "0644". The default is the archive's.
                            type: string
                            pattern: ^[0-7]{3,4}$
                      env:
                        description: Variables for later steps and for sandboxes.
                        type: array
                        minItems: 1
                        maxItems: 256
                        items: &variable
                          type: object
                          required: [name]
                          properties:
                            name:
                              description: The variable's name, in printable ASCII without "=".
                              type: string
                              maxLength: 256
                              pattern: ^[ -<>-~]+$
                            value: {description: The default is empty., type: string, maxLength: 65536}
                      workdir:
                        description: The directory for later steps and for sandboxes. It is made if missing.
                        type: string
                        minLength: 1
                        maxLength: 4096
                      user:
                        description: The user for later steps and for sandboxes. It is made if missing.
                        type: string
                        minLength: 1
                        maxLength: 256
                      sudo: {description: Lets that user use sudo with no password., type: boolean}
                      args:
                        description: Variables for this step alone, taken literally.
                        type: array
                        maxItems: 256
                        items: *variable
                      noCache: {description: Take this step and all later ones afresh., type: boolean}
                command:
                  description: Started after the steps. It runs on in every sandbox, as its command.
                  type: array
                  minItems: 1
                  maxItems: 256
                  items: *argument
                readyCommand:
                  description: Run until it exits with 0. The template is saved then.
                  type: array
                  minItems: 1
                  maxItems: 256
                  items: *argument
                noCache: {description: Take all steps afresh., type: boolean}
                attempt:
                  description: Any text. Change it to build again when nothing else has changed.
                  type: string
                  maxLength: 64
                stepTimeout:
                  description: How long each step can take.
                  type: string
                  maxLength: 32
                  default: 2h
                  x-kubernetes-validations: &timeout
                    - rule: >-
                        self.matches('^([0-9]+([.][0-9]+)?[smh])+$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('168h')
                      message: it must be a duration such as 90s or 1h30m, from 1s to 168h
                readyTimeout:
                  description: For how long readyCommand is tried.
                  type: string
                  maxLength: 32
                  default: 10m
                  x-kubernetes-validations: *timeout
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
                  description: Labels that its builder's node must have.
                  type: object
                  maxProperties: 32
                  additionalProperties: {type: string, maxLength: 63}
                resources:
                  description: >-
                    The template's size. The default is the source's, or 1 vCPU, 512Mi and 4Gi.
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
                network:
                  description: >-
                    What the steps can reach, and sandboxes from it that have no rules of their own.
                    The default is the source's, or nothing.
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
                waiting:
                  description: Something missing that is waited for.
                  type: object
                  properties:
                    reason: {description: What it is., type: string}
                    until: {description: From when it is Stalled., type: string, format: date-time}
                recipe: {description: A hash of the spec that all but branch is about., type: string}
                step:
                  description: The latest step to begin. 0 is the source, and the one after the last is the start.
                  type: integer
                failure: {description: Why it has failed., type: string}
                finishTime: {description: When it succeeded or failed., type: string, format: date-time}
                branch: {description: The latest result., type: string}
                log:
                  description: The last 64 KiB of what it has done and printed.
                  type: array
                  items:
                    type: object
                    properties:
                      time: {description: When it was read., type: string, format: date-time}
                      step: {description: Its step., type: integer}
                      text: {description: One or more lines., type: string}
                logOffset: {description: How many entries came before those., type: integer}
                output:
                  description: How much of the latest step's output has been read.
                  type: object
                  properties:
                    of: {description: That step's key., type: string}
                    bytes: {description: How much., type: integer, format: int64}
                tokenSecretName: {description: The Secret whose token lets files be uploaded., type: string}
