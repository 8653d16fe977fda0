"""Values that orjson would refuse or change survive an edit of the request."""

import json

import pytest

from turnstop.apis import lenient_json
from turnstop.apis.document import Document
from turnstop.apis.routes import MESSAGES

VALUES = ["1180591620717411303425", '"\\ud83d"', "NaN", "1e999", "1e16", "null", '"é😀"', "[" * 300 + "]" * 300]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value[:24]))
def test_a_note_leaves_the_other_values_of_its_message_unchanged(value):
    body = '{"messages":[{"role":"user","content":"hi","extra":' + value + "}]}"
    document = Document(body.encode(), MESSAGES.layout)
    MESSAGES.add_note(document, 0, "a note")
    (message,) = json.loads(document.to_bytes())["messages"]
    assert message["content"][-1]["text"] == "a note"
    assert json.dumps(message["extra"]) == json.dumps(json.loads(value))


@pytest.mark.parametrize("name", ["café", "caf\udce9"], ids=["utf-8", "not-utf-8"])
def test_indented_output_takes_any_command_line_text(name):
    output = lenient_json.dumps({"name": name}, indent=True)
    assert output.startswith(b'{\n  "name": ')
    assert json.loads(output) == {"name": name}
