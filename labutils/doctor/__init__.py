"""Probes that observe a pipeline, and rules that turn observations into findings."""
