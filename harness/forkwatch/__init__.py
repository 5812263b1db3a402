"""Finds the release that made start-up hang, slow down or poison fork, and says why."""
