# packaging/build fills in the version and the platforms.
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
    The cluster needs Ramet's chart.
    `kubectl ramet completion --help` says how to turn on shell completion.
  platforms:
