"""MDKNet's domain classes: their settings, assignment, virtual labels and features."""
