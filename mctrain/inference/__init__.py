"""Using a trained model: transcription, long-form audio, streams and alignment."""
