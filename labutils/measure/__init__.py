"""Races, timed training, profiler traces and the machine report. Returns data, never draws."""
