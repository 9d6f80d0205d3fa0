"""The sentences with which `surefoot why` explains a state."""
