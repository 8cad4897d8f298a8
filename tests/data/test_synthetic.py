import numpy as np
from lhotse import CutSet, validate


def test_word_times_are_where_the_sound_is(speech):
    cuts = CutSet.from_file(speech["digits"]).with_recording_path_prefix(speech["digits"].parent)
    for cut in cuts:
        validate(cut, read_data=True)
        words = cut.supervisions[0].alignment["word"]
        assert " ".join(word.symbol for word in words) == cut.supervisions[0].text
        power = np.square(cut.load_audio()[0]).reshape(-1, 160).mean(axis=1)
        spoken = np.zeros(len(power), bool)
        for word in words:
            start, end = round(100 * word.start), round(100 * word.end)
            spoken[start - 1 : end + 1] = True
            assert min(power[start : start + 2].max(), power[end - 2 : end].max()) > power[0] / 2
        assert power[~spoken].max() < 3 * power[0] < power[spoken].mean() / 10
