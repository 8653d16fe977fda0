"""An edit changes only what it names, wherever the history stands and whatever else looks like it."""

import json

import pytest

from turnstop.apis import lenient_json
from turnstop.apis.document import Document
from turnstop.apis.routes import CHAT

BODIES = {
    "compact": '{"model":"m","messages":[{"a":1},{"a":1}],"z":[1]}',
    "spaced": '{ "messages" :\r\n [ {"a": 1} ,\n\t{"a": 2}\n ]\n , "z": 1 }\n',
    "nested copy": '{"z":{"messages":[{"a":1}]},"messages":[{"a":1}]}',
    "nested longer copy": '{"z":{"messages":[{"a":1},{"a":2}]},"messages":[{"a":1}]}',
    "copy in a string": r'{"z":"\"messages\":[1]","messages":[1]}',
    "repeated key": '{"messages":[1],"z":2,"messages":[1]}',
    "repeated longer key": '{"messages":[1],"z":2,"messages":[1,2,3,4,5]}',
    "key that ends alike": r'{"z\"messages":[1],"messages":[1]}',
    "escaped key": r'{"m\u0065ssages":[1]}',
    "empty": '{"messages":[]}',
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize("edits", [{"field"}, {"item"}, {"field", "item"}], ids=lambda edits: "+".join(sorted(edits)))
def test_an_edit_changes_nothing_else(body, edits):
    document, expected = Document(body.encode(), CHAT.layout), json.loads(body)
    if "item" in edits:
        document.insert_item(1, "new")
        expected["messages"].insert(1, "new")
    if "field" in edits:
        document.set("stream_options", {})
        expected["stream_options"] = {}
    assert json.loads(document.to_bytes()) == expected


def test_an_edit_does_not_parse_the_history_again(monkeypatch):
    parsed, split_object = [], lenient_json.split_object
    monkeypatch.setattr(lenient_json, "split_object", lambda data: parsed.append(len(data)) or split_object(data))
    document = Document(json.dumps({"model": "m", "messages": ["x" * 1000] * 10}).encode(), CHAT.layout)
    document.insert_item(3, "new")
    document.set("stream_options", {})
    assert len(json.loads(document.to_bytes())["messages"]) == 11
    assert sum(parsed) < 100
