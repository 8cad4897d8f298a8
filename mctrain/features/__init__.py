"""From audio to what an encoder takes."""
