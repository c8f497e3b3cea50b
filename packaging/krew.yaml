# packaging/krew fills this in.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: ramet
spec:
  version: v@VERSION@
  shortDescription: Fork running microVMs and run commands in them
  description: |
    Starts, forks, checkpoints and rolls back Ramet's sandboxes, runs commands and
    terminals in them, copies files, forwards ports, and serves them to agents by MCP.
  caveats: |
    The cluster needs Ramet's chart, and this machine glibc 2.36 or later.
    `kubectl ramet completion --help` says how to turn on shell completion.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@URI@"
      sha256: "@SHA256@"
      bin: kubectl-ramet
