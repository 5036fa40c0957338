import random
import subprocess

import pytest

from pytracer.capture.parameter_names import summarize


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["head.weight"], "head.weight"),
        (["_orig_mod.a._checkpoint_wrapped_module.weight"], "a.weight"),
        (["a.weight", "a.bias", "scale"], "a.{bias,weight}, scale"),
        ([f"e.{n}.{m}.w" for n in (9, 10) for m in ("up", "down")], "e.{9,10}.{down,up}.w"),
        ([f"e.{n}.w" for n in (0, 1, 2, 3, 7)], "e.{{0..3},7}.w"),
    ],
)
def test_names_fold(names, text):
    assert summarize(names) == text


def test_a_shell_expands_the_text_back_into_the_names():
    generator = random.Random(0)
    parts = ["a", "b", "0", "1", "2", "3", "10"]
    sets = [
        {".".join(generator.choices(parts, k=generator.randint(1, 3))) for _ in range(12)}
        for _ in range(300)
    ]
    script = "".join(f"echo {summarize(names).replace(', ', ' ')}\n" for names in sets)

    lines = subprocess.check_output(["bash"], input=script, text=True, timeout=60).splitlines()

    assert [sorted(line.split()) for line in lines] == [sorted(names) for names in sets]


def test_long_sets_differ_even_where_the_text_is_cut_and_order_does_not_matter():
    names = [f"layer{n}.weight{n}" for n in range(100)]

    texts = {summarize([*names, f"z.experts.{n}.weight"]) for n in range(50)}

    assert len(texts) == 50
    assert max(map(len, texts)) < 200
    assert summarize(names) == summarize(reversed(names))
