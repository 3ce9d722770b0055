"""Exercises, notebook editions, the workspace and grading."""
