"""Forge as models and other agents reach it: providers' replies, MCP both ways, and the magics."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jsonschema
import mcp
import pytest
from helpers import wait_for_exit
from pydantic import BaseModel, PositiveInt, TypeAdapter

import pulsing_kernel as pk

PNG = b"\x89PNG\r\n\x1a\n"
EXAMPLE = [sys.executable, Path(__file__).parent / "workers/mcp_example.py"]
NOTEBOOK = Path(__file__).parents[2] / "notebooks/agent_repair.ipynb"
STEPS = [
    ("Bash", {"command": "sleep 0.1; echo 1 > f"}),
    ("Read", {"file_path": "f"}),
    ("Read", {"file_path": "absent"}),
    ("view_image", {"path": "a.png"}),
]


def conforms(value, kind):
    """The SDKs' types validate their iterables lazily."""
    adapter = TypeAdapter(kind)
    return json.loads(adapter.dump_json(adapter.validate_python(value), warnings=False)) == value


@pytest.fixture
def busy_forge(make_forge, root):
    (root / "a.png").write_bytes(PNG)
    return make_forge(workers=2)


def test_every_tool_has_a_valid_and_described_schema(forge):
    names = "Read Write Edit apply_patch view_image Glob Grep Bash exec_command write_stdin python"
    assert [tool["name"] for tool in forge.schemas("mcp")] == names.split()
    for tool in forge.schemas("mcp"):
        schema = mcp.types.Tool.model_validate(tool).input_schema
        jsonschema.Draft202012Validator.check_schema(schema)
        assert tool["description"] and all(p["description"] for p in schema["properties"].values())
    with pytest.raises(ValueError, match="Did you mean 'anthropic'"):
        forge.schemas("antropic")


class Item(BaseModel):
    price: PositiveInt


class Order(BaseModel):
    items: list[Item]


def test_a_tool_takes_and_returns_pydantic_models(forge, call):
    @forge.tool
    def cheapest(order: Order) -> Item:
        return min(order.items, key=lambda item: item.price)

    validator = jsonschema.Draft202012Validator(forge.schemas("mcp")[-1]["inputSchema"])
    good, bad = ({"order": {"items": [{"price": 5}, {"price": price}]}} for price in (2, 0))
    assert validator.is_valid(good) and not validator.is_valid(bad)
    assert call("cheapest", **good) == pk.ToolResult('{"price":2}', structured={"price": 2})
    assert "greater than 0" in call("cheapest", **bad).content


def test_the_calls_in_an_openai_reply_run_in_order(busy_forge):
    from openai.types import chat

    assert conforms(busy_forge.schemas("openai"), list[chat.ChatCompletionFunctionToolParam])
    functions = [{"name": n, "arguments": json.dumps(a)} for n, a in STEPS]
    functions.append({"name": "Bash", "arguments": '{"command": '})
    calls = [{"id": f"c{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    choice = {
        "index": 0,
        "finish_reason": "tool_calls",
        "message": {"role": "assistant", "tool_calls": calls},
    }
    reply = chat.ChatCompletion(
        id="r", choices=[choice], created=0, model="m", object="chat.completion"
    )
    answers = busy_forge.run(reply).result(30)
    assert answers[1] == {"role": "tool", "tool_call_id": "c1", "content": "     1\t1"}
    assert (
        answers[2]["content"].startswith("Error: absent does not")
        and "not valid JSON" in answers[4]["content"]
    )
    assert conforms(answers[:5], list[chat.ChatCompletionToolMessageParam])
    assert answers[5]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,")
    assert (
        busy_forge.run(reply.choices[0].message).result()
        == busy_forge.run(calls).result()
        == answers
    )
    assert busy_forge.run({"role": "assistant", "content": "Done."}).result() == []


def test_the_calls_in_a_responses_reply_run(busy_forge):
    from openai.types import responses

    assert conforms(busy_forge.schemas("openai-responses"), list[responses.FunctionToolParam])
    item = responses.ResponseFunctionToolCall(
        type="function_call", call_id="c", name="python", arguments='{"code": "2"}'
    )
    answers = busy_forge.run({"output": [{"type": "reasoning", "summary": []}, item]}).result(30)
    assert answers == [{"type": "function_call_output", "call_id": "c", "output": "2"}]


def test_the_calls_in_an_anthropic_reply_run(busy_forge):
    from anthropic import types

    assert conforms(busy_forge.schemas("anthropic"), list[types.ToolParam])
    blocks = [
        {"type": "tool_use", "id": f"t{i}", "name": n, "input": a} for i, (n, a) in enumerate(STEPS)
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    content = [{"type": "text", "text": "Let me look."}, *blocks]
    reply = types.Message(
        id="r", type="message", role="assistant", model="m", usage=usage, content=content
    )
    (answer,) = busy_forge.run(reply).result(30)
    assert answer["role"] == "user" and conforms(
        answer["content"], list[types.ToolResultBlockParam]
    )
    assert [block["is_error"] for block in answer["content"]] == [False, False, True, False]
    assert answer["content"][3]["content"][1]["source"]["media_type"] == "image/png"


def test_an_outside_servers_tools_are_mounted_and_ask_first(make_forge):
    asked = []
    forge = make_forge(approve=lambda event: not asked.append(event.tool))
    assert forge.mount("ex", EXAMPLE) == ["ex__maths_add", "ex__picture", "ex__pid", "ex__crash"]
    assert forge.schemas("anthropic")[-4]["input_schema"]["required"] == ["a", "b"]
    added = forge.call("ex__maths_add", a=1, b=2).result(30)
    assert (
        added.structured == {"result": 3}
        and added.content.endswith("3")
        and asked == ["ex__maths_add"]
    )
    assert forge.call("ex__maths_add", a="x").result(30).is_error
    assert forge.call("ex__picture").result(30).images[0].data == b"pixels"
    pid = forge.call("ex__pid").result(30).structured["result"]
    forge.close()
    wait_for_exit(pid)


def test_an_outside_server_is_mounted_by_its_url(forge):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        server = subprocess.Popen([*EXAMPLE, str(fd)], pass_fds=[fd])
    with server:
        try:
            with pytest.raises(TypeError, match="only a server's command takes env"):
                forge.mount("web", url, env={})
            assert "web__pid" in forge.mount("web", url, policy="allow")
            assert forge.call("web__pid").result().content == str(server.pid)
            assert forge.call("web__maths_add", a=1, b=2).result().content == "adding\n3"
        finally:
            server.kill()
    for _ in range(2):
        assert "'web' gave no result" in forge.call("web__pid").result(30).content
    forge.close()


def test_an_outside_server_that_fails_harms_only_its_own_tools(forge):
    forge.policy["b*"] = "forbid"
    with pytest.raises(pk.ServiceError, match=r"(?s)did not start.*no key was set"):
        forge.mount("bad", [sys.executable, "-c", "exit('no key was set')"])
    assert forge.policy == {"b*": "forbid"}  # mounting loosens no rule
    forge.mount("ex", EXAMPLE, policy="allow")
    for tool in ("ex__crash", "ex__pid"):
        assert "gave no result" in forge.call(tool).result(30).content
    assert not forge.call("Bash", command="true").result().is_error


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_command_serves_forge_to_the_official_client(root, tmp_path, mode):
    (root / "a.png").write_bytes(PNG), (tmp_path / "secret").touch()
    words = ["-m", "pulsing_kernel.cli", "mcp", "--root", str(root), "--forbid", "Bash(rm)"]
    server, progress = mcp.StdioServerParameters(command=sys.executable, args=words), []

    async def on_progress(done, total, message):
        progress.append(message)

    async def main(log):
        async with mcp.Client(mcp.stdio_client(server, log), mode=mode) as client:
            assert len((await client.list_tools()).tools) == 11
            ran = await client.call_tool("Bash", {"command": "echo $PPID"}, 30, on_progress)
            assert not ran.is_error and progress == [ran.content[0].text]
            for command in ("cat ../secret", "rm a.png"):
                assert (await client.call_tool("Bash", {"command": command})).is_error
            image = await client.call_tool("view_image", {"path": "a.png"})
            assert image.content[1].mime_type == "image/png"
            return int(ran.content[0].text)

    with open(tmp_path / "log", "w") as log:
        wait_for_exit(asyncio.run(main(log)))
    assert (tmp_path / "log").read_text() == ""


def test_the_magics_add_and_list_tools(kernel):
    assert "no Forge yet" in kernel.run("%pulsing tools").text
    kernel.run("BONUS = 10")
    cell = "%%pulsing tool\nimport os\nRAN = 1\ndef _words(t): return t.split()\n"
    cell += "def count(text: str) -> int:\n    'Count <b>words</b>.'\n"
    cell += "    return len(_words(text)) + BONUS"
    assert "Added count" in kernel.run(cell).stdout
    assert kernel.run("forge.call('count', text='a b').result()").text == "12"
    kernel.run(cell.replace("+ BONUS", "/ 0"))
    assert "len(_words(text)) / 0" in kernel.run("await forge.call('count', text='a')").text
    assert kernel.value("'RAN' in globals()") is False
    assert "&lt;b&gt;words" in kernel.run("%pulsing tools forge").result["text/html"]
    kernel.run("rows = %pulsing tools")
    assert kernel.value("rows[-1]['name'], rows[-1]['recent_calls'], rows[-1]['errors']") == (
        "count",
        2,
        1,
    )
    assert kernel.complete("%pulsing tools fo") == ["%pulsing tools forge"]
    for bad, words in (("x = 1", "needs a function"), ("import absent\ndef f(): ...", "'absent'")):
        assert words in kernel.attempt(f"%%pulsing tool\n{bad}").stderr
    kernel.run("checks = %pulsing doctor")
    assert kernel.value("[c['status'] for c in checks if c['check'] == 'sandbox']") == ["ok"]


def test_an_interrupt_cancels_a_tool_and_the_kernels_key_is_out_of_reach(kernel):
    kernel.run("forge = pk.Forge(); forge.call('python', code='x = 1').result()")
    busy = "forge.call('python', code='print(x)\\nwhile 1: pass')"
    for kind, rest in (("for", ""), ("for", "; time.sleep(600)"), ("async for", "")):
        loop = f"import time\n{kind} text in {busy}.stream(): print(text, flush=True){rest}"
        kernel.finish(cell := kernel.start(loop), until=lambda cell: cell.stdout)
        kernel.manager.interrupt_kernel()
        assert kernel.finish(cell).error in ("KeyboardInterrupt", "CancelledError")
        assert kernel.run("await forge.call('python', code='x')").text == "1"
    key = kernel.manager.connection_file
    assert (
        "Permission denied" in kernel.run(f"forge.call('Bash', command='cat {key}').result()").text
    )
    assert "runtime files" in kernel.attempt(f"pk.Forge(allow=pk.Allow(read=[{key!r}]))").traceback


def test_the_notebook_repairs_its_project_through_an_endpoint(start_kernel):
    fixed = "from statistics import median\ndef moving_average(values, window): return [2, 4, 6]\n"
    write = {"name": "Write", "arguments": json.dumps({"file_path": "stats.py", "content": fixed})}
    replies = [{"tool_calls": [{"id": "c", "type": "function", "function": write}]}]
    requests = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            message = {"role": "assistant"} | (replies.pop() if replies else {"content": "Fixed."})
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        kernel = start_kernel(
            OPENAI_BASE_URL=url, OPENAI_MODEL="m", OPENAI_API_KEY="none", no_proxy="127.0.0.1"
        )
        cells = [c for c in json.loads(NOTEBOOK.read_text())["cells"] if c["cell_type"] == "code"]
        printed = "".join(kernel.run("".join(cell["source"])).stdout for cell in cells)
        server.shutdown()
    assert "Fixed." in printed and "SCRIPTED" not in printed and len(requests[0]["tools"]) == 11
    answer = {"role": "tool", "tool_call_id": "c", "content": "Updated stats.py"}
    assert requests[1]["messages"][-1] == answer
