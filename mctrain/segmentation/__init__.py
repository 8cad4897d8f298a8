"""From long recordings, with rough texts or none, to a corpus of short cuts."""
