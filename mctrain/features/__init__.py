"""From audio to what an encoder takes."""

FRAMES_PER_SECOND = 100  # of fbank features
