"""What is saved of the user's source."""

import ast

import pytest

from pytracer.collector.scrubbed_code import scrubbed

SECRETS = [
    'key = "hunter2"',
    'connect("admin", "hunter")',
    "x = 1  # the password is hunter2",
    'login(\n    "hunter"\n    "2",\n)',
    'url = f"https://me:hunter2@{host}"',
    '"""Notes:\n\nhunter2 密码\n"""; step = 1',
    'if password == "hunter":\n    pass',
    'token = os.environ.get("TOKEN", "hunter")',
    "train(password=271828)",
    'blob = b"hunter"',
]


@pytest.mark.parametrize("code", SECRETS)
def test_no_secret_stays_and_every_statement_keeps_its_line(code):
    text = f"名 = '值'; {code}\nlast()" if not code.startswith("if") else f"{code}\nlast()"

    saved = scrubbed(text)

    assert "hunter" not in saved and "271828" not in saved
    lines = ([node.lineno for node in ast.parse(own).body] for own in (text, saved))
    assert next(lines) == next(lines)


@pytest.mark.parametrize(
    "code", ['if "images" in batch: f(3)', 'if os.environ["RANK"] == "zero": f()', "tokens = 4096"]
)
def test_conditions_stay_readable(code):
    assert scrubbed(code) == code
