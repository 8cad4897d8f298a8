import pytest

from mctrain.cli.compose import compose_config
from mctrain.data.source import Source


@pytest.mark.parametrize(
    ("value", "source"),
    [
        ("[a,b]", ["a", "b"]),
        ("{path:a,origin:x}", Source("a", origin="x")),
        ("/données (new)/語.jsonl", "/données (new)/語.jsonl"),
    ],
)
def test_a_source_replaces_the_recipes(value, source):
    config = compose_config(["+recipe=an4_fsdd", f"corpora.an4.train={value}"])
    assert config.corpora["an4"].train == source


@pytest.mark.parametrize("rules", ["16:32,64", "128=64:128,256/256=32,64"])
def test_size_rules_need_no_quotes(rules):
    assert compose_config(["recipe=demo", f"batch.size_rules={rules}"]).batch.size_rules == rules
