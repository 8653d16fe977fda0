"""Under `exec`, the turns of Bedrock, Ollama and Interactions share the invocation's limit."""

import pytest


@pytest.mark.parametrize(
    ("api", "url"),
    [
        ("converse", "$AWS_ENDPOINT_URL_BEDROCK_RUNTIME/model/amazon.nova-pro-v1:0/converse"),
        ("invoke", "$ANTHROPIC_BEDROCK_BASE_URL/model/openai.gpt-oss-120b-1:0/invoke"),
        ("ollama", "$OLLAMA_HOST/api/chat"),
        ("interactions", "$GOOGLE_GEMINI_BASE_URL/v1beta/interactions"),
    ],
)
async def test_an_invocation_is_stopped_at_its_limit(bench, api, url):
    bench.env |= dict.fromkeys(["OLLAMA_HOST", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"], bench.provider.url)
    done = await bench.task([f'turn 9 "{url}"'], "--max-turns", "2")
    assert [(run["turns"], run["stop_reason"]) for run in done.runs] == [(2, "max_turns")]
    assert [seen.api for seen in bench.provider.turns] == [api] * 2
