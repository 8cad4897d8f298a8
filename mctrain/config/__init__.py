"""The schema of a run's settings, and composing it from YAML and overrides."""
