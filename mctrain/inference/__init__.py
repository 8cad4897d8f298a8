"""Using a trained model: search, transcription and scoring."""
