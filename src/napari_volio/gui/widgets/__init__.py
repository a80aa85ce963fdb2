"""The dock widgets, and the controls that they share."""
