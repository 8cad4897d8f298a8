import json
import re
import shutil

import pytest

HOSTILE = "<img src=x onerror=document.title='hacked'>"


@pytest.fixture
def sweep(run, tiny, speech, tmp_path):
    copy = shutil.copytree(speech["digits"].parent, tmp_path / "copy") / "cuts.jsonl"
    cuts = [json.loads(line) for line in copy.read_text().splitlines()[:3]]
    for cut in cuts:
        cut["id"] += HOSTILE
        cut["supervisions"][0]["text"] += " extra"
    copy.write_text("\n".join(map(json.dumps, cuts)))
    overrides = [
        f"corpora.digits.valid={copy}",
        "trainer={max_steps:4,val_check_interval:2,log_every_n_steps:1}",
    ]
    for seed in (1, 2):
        run("train", *tiny, *overrides, f"seed={seed}", f"run_dir={tmp_path}/sweep/{seed}")
    shutil.rmtree(copy.parent)  # a report needs only the run folders
    run("report", tmp_path / "sweep", "--out", tmp_path / "both.html")
    return tmp_path


def test_a_page_holds_the_results_and_users_text_stays_text(sweep, run):
    wer = json.loads((sweep / "sweep/1/results.json").read_text())["corpora"]["digits"]["wer"]
    one, both = ((sweep / name).read_text() for name in ("sweep/1/report.html", "both.html"))
    for page in (one, both):
        assert f"{wer:.2f}%" in page
        assert ">valid<" in page
        assert "Search: transducer" in page
        assert "&lt;img src=x" in page
        assert HOSTILE not in page
    assert (one.count("<audio"), both.count("<audio")) == (3, 6)
    assert (one.count(">loss per frame<"), one.count(">validation WER, %<")) == (2, 2)
    assert ">learning rate<" in one
    # Many settings may differ, and must not push the scores out of sight.
    assert both.index("<th>WER, digits</th>") < both.index('<th class="text">seed</th>')
    assert "optim.lr" not in both
    assert "no config.yaml" in run("report", sweep, status=2).err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_it_fits_plays_and_fetches_nothing(sweep):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched = []
        page.on(
            "request",
            lambda request: request.url.startswith("data:") or fetched.append(request.url),
        )
        for path in (sweep / "sweep/1/report.html", sweep / "both.html"):
            for width in (1400, 360):
                page.set_viewport_size({"width": width, "height": 800})
                page.goto(path.as_uri())
                page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.click("h1")
            assert (
                page.evaluate(
                    "async () => { const a = document.querySelector('audio'); await a.play(); "
                    "return a.duration }"
                )
                > 0.5
            )
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 50)")
            assert HOSTILE in page.inner_text("body")
        assert len(fetched) == 4


def stored_run(folder, wers, config="seed: 1"):
    """A run folder as the report reads it, with two substitutions."""
    folder.mkdir()
    (folder / "config.yaml").write_text(config)
    train = {"mix/share/a": 1, "train/learning_rate": 1e-3, "train/audio_seconds_per_second": 90}
    lines = [{"step": 100 * n, "valid/wer/a": wer, **train} for n, wer in enumerate(wers, 1)]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n{"step": 9')
    pairs = [["SIX", "EIGHT"], ["<B>", "&AMP;"]]
    worst = {"id": "secret", "errors": 2, "words": 2, "pairs": pairs, "audio": "AA"}
    examples = {"a": {"confusions": [["SIX", "EIGHT", 1]], "worst": [worst]}}
    (folder / "examples.json").write_text(json.dumps(examples))
    return folder


def text_of(run, *arguments):
    page = arguments[0].parent / "page.html"
    run("report", *arguments, "--out", page)
    return re.sub("<[^>]*>", "", page.read_text())


def test_a_substitutions_words_stand_apart_and_rate_and_throughput_show(run, tmp_path):
    text = text_of(run, stored_run(tmp_path / "one", [100, 8]))
    assert all(part in text for part in ("SIX → EIGHT", "learning rate", "audio per second"))
    assert "&lt;B&gt; → &amp;AMP;" in text


def test_a_sweeps_axis_fits_the_differences_between_its_runs(run, tmp_path):
    runs = [stored_run(tmp_path / str(wer), [100, 30, wer + 0.1, wer]) for wer in (7.2, 7.8)]
    labels = re.search(r"\bsteps\s+([\d.\s]+)validation WER", text_of(run, *runs))[1]
    ticks = list(map(float, labels.split()))
    assert 7 <= min(ticks) < max(ticks) <= 8


def test_test_audio_and_text_can_be_left_out(run, tmp_path):
    private = stored_run(tmp_path / "private", [8], config="report: {examples: false}")
    for arguments in ([private], [stored_run(tmp_path / "one", [8]), "--no-examples"]):
        text_of(run, *arguments)
        assert not re.search("secret|SIX|<audio", (tmp_path / "page.html").read_text())


def test_a_job_that_never_started_is_named(run, tmp_path):
    stored_run(tmp_path / "0", [8])
    (tmp_path / "1").mkdir()
    assert f"Left out {tmp_path / '1'}" in run("report", tmp_path, "--out", tmp_path / "a.html").err
