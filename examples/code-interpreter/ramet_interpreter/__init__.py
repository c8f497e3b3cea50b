"""A server for the protocol of E2B's code-interpreter SDK."""
