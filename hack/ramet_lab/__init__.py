"""The parts of hack/lab."""
