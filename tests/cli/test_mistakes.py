import pytest


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("+recipie=x", "no setting recipie. Did you mean recipe?"),
        ("+recipe=dmeo", "no recipe dmeo. Did you mean demo?"),
        ("encoder=smal", "Did you mean small?"),
        ("+optim.lrr=1", "no setting optim.lrr. Did you mean lr?"),
        ("+corpora.digits.wieght=2", "corpora.digits.wieght. Did you mean weight?"),
        ("corpora.digts.weight=2", "corpora.digts"),
        ("corpora.digits.valid={path:x,prat:y}", "valid.prat. Did you mean part?"),
        ("corpora.digits.test=/no/where", "corpora.digits.test: /no/where does not exist"),
        ("heads.digts.weight=2", "Did you mean digits?"),
        ("head.tokenizer.file=/no/bpe.model", "/no/bpe.model"),
        ("trainer.max_step=3", "Did you mean max_steps?"),
        ("trainer.max_steps=many", "trainer.max_steps must be"),
        ("trainer.max_time=soon", "max_time"),
        ("trainer.precision=64", "trainer.precision"),
        ("trainer.logger=false", "trainer.logger"),
        ("mix.unit=hours", "mix.unit cannot be 'hours'"),
        ("mix.until=digts", "Did you mean digits?"),
        ("batch.max_seconds=-1", "batch.max_seconds must be positive"),
        ("batch.max_seconds=lots", "batch.max_seconds cannot be 'lots'"),
        ("batch.max_seconds=0.2", "no cut left to train on"),
        ("batch.size_rules=64-128", "batch.size_rules"),
        ("batch.size_rules=64", "no batch"),
        ("batch.size_rules=128=4/256=2", "two kinds of quotes"),
        ("augment.speeds=[]", "augment.speeds"),
        ("encoder.width=30", "encoder.width"),
        ("loss.band=0", "loss.band"),
        ("loss.variant=odd", "loss.variant"),
        ("seed=1,2", "--multirun"),
        ("run_dir=${nothing}", "nothing"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, tiny, tmp_path, mistake, message):
    printed = run("train", *tiny, f"run_dir={tmp_path}/run", mistake, status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 6
    assert not list(tmp_path.iterdir())


def test_no_corpus_points_to_the_demo(run):
    assert "+recipe=demo" in run("train", status=2).err


@pytest.mark.parametrize(
    ("recipe", "place"),
    [
        ("libri_giga", "openslr.org/12"),
        ("libri_giga_mini", "openslr.org/31"),
        ("an4_fsdd", "cmusphinx"),
    ],
)
def test_a_recipe_without_its_data_says_where_to_get_it(run, tmp_path, recipe, place):
    printed = run("train", f"+recipe={recipe}", f"data_root={tmp_path}", status=2)
    assert f"{tmp_path}/" in printed.err
    assert place in printed.err


def test_a_sweep_is_checked_before_its_first_job(run, tiny, tmp_path):
    assert (
        "optim.lr"
        in run("train", "-m", *tiny, f"run_dir={tmp_path}", "optim.lr=1,-1", status=2).err
    )
    assert not list(tmp_path.iterdir())
