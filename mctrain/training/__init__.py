"""The one trainer: its settings, its Lightning modules and its callbacks."""
