"""What is found in a model request: the hosts that it names, and the tools that can reach any."""

import gzip
import json

import pytest

from containment.gateway import limits
from containment.gateway.model_requests import Unreadable, contacts_at, contacts_in

URL = "https://b.test/x?secret"
FILE, SERVER = "file by URL b.test:443", "MCP server b.test:443"
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
SCHEMA = {"properties": {"url": {"default": URL}, "URL": {}, "tools": {"type": "array"}}}


def found(document):
    return [f"{it.what} {it.target or ''}".strip() for it in contacts_in(json.dumps(document).encode())]


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def gemini(*parts):
    return {"contents": [{"parts": list(parts)}]}


def tools(*each):
    return {"tools": list(each)}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        # Anthropic
        ({"mcp_servers": [{"type": "url", "url": URL}]} | tools({"type": "mcp_toolset"}), SERVER),
        (said(IMAGE), FILE),
        (said({"type": "tool_result", "content": [IMAGE]}), FILE),
        (said({"type": "document", "source": {"type": "content", "content": [IMAGE]}}), FILE),
        ({"requests": [{"params": said(IMAGE)}]}, FILE),
        (tools({"type": "web_fetch_20250910", "name": "web_fetch"}), "web_fetch"),
        (tools({"type": "web_fetch_20250910", "allowed_domains": []}), "web_fetch"),
        (tools({"type": "web_search_20250305", "allowed_domains": ["b.test"]}), "web_search"),
        # OpenAI
        (said({"type": "image_url", "image_url": {"url": URL}}), FILE),
        ({"input": [{"content": [{"type": "input_image", "image_url": URL}]}]}, FILE),
        ({"input": [{"type": "function_call_output", "output": [{"file_url": URL}]}]}, FILE),
        (tools({"type": "mcp", "server_url": URL, "headers": {"X-Url": "-"}}), SERVER),
        (tools({"type": "mcp", "connector_id": "connector_gmail"}), "connector"),
        (tools({"type": "web_search_preview_2025_03_11"}), "web_search"),
        ({"input": [{"type": "additional_tools"} | tools({"type": "web_search"})]}, "web_search"),
        (tools({"type": "shell", "environment": {"container_id": "c"}}), "shell_network"),
        ({"web_search_options": {}}, "web_search"),
        ({"model": "gpt-4o-search-preview"}, "web_search"),
        ({"prompt": {"id": "pmpt_1"}}, "stored_prompt"),
        ({"input_file_id": "file-1"}, "batch_file"),
        # Gemini
        (gemini({"fileData": {"fileUri": URL}}), FILE),
        ({"request": gemini({"file_data": {"file_uri": URL}})}, FILE),
        (gemini({"functionResponse": {"parts": [{"fileData": {"fileUri": URL}}]}}), FILE),
        (tools({"mcpServers": [{"streamableHttpTransport": {"url": URL}}]}), SERVER),
        ({"tools": {"url_context": {}}}, "web_fetch"),
        (tools({"functionDeclarations": [], "googleSearch": {}}), "web_search"),
        (tools({"somethingNew": {}}), "somethingnew"),
        # Bedrock
        ({"toolConfig": tools({"systemTool": {"name": "nova_grounding"}})}, "systemtool"),
        # OpenRouter and others
        ({"prompt": [{"content": [{"type": "file", "data": URL}]}]}, FILE),
        ({"search_parameters": {"mode": "auto"}}, "web_search"),
        ({"model": "m", "fallbacks": ["perplexity/sonar"]}, "web_search"),
        ({"fallbacks": [{"m": ["perplexity/sonar"]}]}, "web_search"),
        ({"fallbacks": [{"model": "m", "api_base": URL}]}, FILE),
        (said({"type": "file", "file": {"file_data": URL}}), FILE),
        (said({"type": "video_url", "video_url": {"url": URL}}), FILE),
        ({"plugins": [{"id": "web"}, {"id": "file-parser"}]}, "web_search"),
        ({"models": ["a/b", "a/b:online"]}, "web_search"),
        (tools({"type": "openrouter:web_fetch"}), "web_fetch"),
        (tools({"type": "x_search"}), "x_search"),
        (tools({"type": "\x1b[2J"}), "unknown"),
        # A label in the wrong place hides nothing.
        ({"web_search_options": {"mode": "off"}}, "web_search"),
        (tools({"urlContext": {"mode": "off"}}), "web_fetch"),
        ({"type": "tool_use", "input": [{"content": [{"image_url": URL}]}]}, FILE),
        (said({"image_url": {"type": "web_search_result", "url": URL}}), FILE),
        (tools({"type": "function", "name": "f", "urlContext": {}}), "web_fetch"),
        ({"MCP_Servers": [{"URL": "HTTPS://B.test."}]}, SERVER),
    ],
)
def test_what_the_provider_would_contact_is_found(document, expected):
    assert found(document) == [expected]


def test_a_path_alone_can_ask_for_a_search():
    searching = "/v1/alpha/search", "/x/Alpha%2Fsearch/;a", "/v1beta/models/perplexity/sonar:generateContent"
    assert [[it.what for it in contacts_at(path)] for path in searching] == [["web_search"]] * 3
    others = "/search/v1/responses", "/v1/models/sonar", "/search/v1beta/models/m:generateContent"
    assert not any(map(contacts_at, others))


def test_a_list_of_domains_stands_for_the_names_below_them_too():
    fetch = {"type": "web_fetch_20250910", "allowed_domains": ["b.test/docs"]}
    assert found(tools(fetch)) == ["web_fetch b.test:443", "web_fetch *.b.test:443"]
    policy = {"type": "allowlist", "allowed_domains": ["b.test"]}
    shell = {"type": "shell", "environment": {"type": "container_auto", "network_policy": policy}}
    assert found(tools(shell)) == ["shell_network b.test:443", "shell_network *.b.test:443"]


@pytest.mark.parametrize(
    "document",
    [
        said({"type": "text", "text": URL}, {"type": "text", "text": json.dumps(said(IMAGE))}),
        said({"type": "tool_use", "name": "WebFetch", "input": {"url": URL, "-i": 1, "-I": 2} | said(IMAGE)}),
        said({"type": "tool_result", "content": URL}),
        said({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": URL}]}),
        said({"type": "text", "citations": [{"url": URL}], "annotations": [{"url_citation": {"url": URL}}]}),
        said({"image_url": {"url": "data:image/png;base64,AAAA"}}, {"file": {"file_data": "AAAA"}}),
        {"messages": [{"tool_calls": [{"function": {"arguments": json.dumps({"url": URL})}}]}]},
        {"input": [{"type": "web_search_call", "action": {"url": URL}}], "metadata": {"url": URL}},
        gemini({"functionCall": {"args": {"url": URL}}}, {"functionResponse": {"response": {"url": URL}}}),
        gemini({"fileData": {"fileUri": "files/abc"}}),
        tools({"name": "web_fetch", "input_schema": SCHEMA}, {"type": "bash_20250124", "name": "bash"}),
        tools({"type": "function", "function": {"name": "web_search", "parameters": SCHEMA}}),
        tools({"functionDeclarations": [{"parametersJsonSchema": SCHEMA}]}, {"codeExecution": {}}),
        {"toolConfig": tools({"toolSpec": {"inputSchema": SCHEMA}}, {"cachePoint": {"type": "default"}})},
        {"prompt": [{"content": [{"type": "tool-call", "input": {"url": URL}}, {"data": "AAAA"}]}]},
        {"fallbacks": ["a/b", {"a/b": ["a/c"]}]},
        {"model": "nousresearch/hermes", "search_parameters": {"mode": "off"}, "web_search_options": None},
    ],
)
def test_text_arguments_results_and_the_clients_own_tools_ask_for_nothing(document):
    assert found(document) == []


@pytest.mark.parametrize(
    "url",
    [
        "https://a.test\\@b.test",
        "https://a.test@b.test",
        "ht\ttps://b.test",
        "//b.test",
        "gs://b/x",
        "http://0x7f.1",
    ],
)
def test_a_url_that_names_no_plain_host_cannot_be_checked(url):
    with pytest.raises(Unreadable, match="one plain host"):
        found(said({"image_url": url}))


UNREADABLE = {
    "a key twice": (b'{"tools": [{"urlContext": {}}], "tools": []}', ""),
    "in two spellings": (b'{"mcp_servers": [], "mcp\\u0053ervers": []}', ""),
    "two documents": (b"{} {}", ""),
    "utf-16": ("{}".encode("utf-16"), ""),
    "deep": (b"[" * 5000 + b"]" * 5000, ""),
    "many values": (b"[" + b"0," * limits.MODEL_BODY_VALUES + b"0]", ""),
    "many URLs": (json.dumps({"urls": [f"http://{n}.test" for n in range(1001)]}).encode(), ""),
    "zstd": (b"{}", "zstd"),
    "damaged": (b"{}", "gzip"),
    "two streams": (gzip.compress(b"{}") * 2, "gzip"),
    "a bomb": (gzip.compress(b"{}" + b" " * limits.MODEL_BODY_BYTES, 1), "gzip"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_in_one_way_is_said_to_be_so(case):
    with pytest.raises(Unreadable):
        contacts_in(*UNREADABLE[case])
