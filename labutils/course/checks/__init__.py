"""Checks and hints: `lessonNN.py` holds the exercises of lesson NN."""
