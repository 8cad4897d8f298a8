import json
import shutil

import pytest

HOSTILE = "<img src=x onerror=document.title='hacked'>"


@pytest.fixture
def sweep(run, tiny, speech, tmp_path):
    copy = shutil.copytree(speech["digits"].parent, tmp_path / "copy") / "cuts.jsonl"
    cuts = [json.loads(line) for line in copy.read_text().splitlines()[:3]]
    for cut in cuts:
        cut["id"] += HOSTILE
        cut["supervisions"][0]["text"] += " <b>&amp;"
    copy.write_text("\n".join(map(json.dumps, cuts)))
    overrides = [
        f"corpora.digits.valid={copy}",
        "head.text.punctuation=keep",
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
        assert "&lt;img src=x" in page
        assert "&lt;B&gt;&amp;AMP;" in page
        assert HOSTILE not in page
    assert (one.count("<svg"), one.count("<audio"), both.count("<audio")) == (4, 3, 6)
    assert '<th class="text">seed</th>' in both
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
