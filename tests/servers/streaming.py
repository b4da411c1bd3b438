"""A scripted model for a coding agent: it has the agent run one shell command, and then ends the turn.

Both programs ask for server-sent events, Claude Code in the Messages API and Codex in Responses.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50


class ShellModel:
    def __init__(self, command):
        """`command` is given the text of a request."""
        self.command = command
        self.requests, self.results, self.keys = [], [], set()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        model, body = self.server.model, json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = {"/v1/messages": _messages, "/v1/responses": _responses}.get(self.path.partition("?")[0])
        if not answer:
            self.send_error(404)
            return
        model.requests.append(body)
        model.keys.add(self.headers["x-api-key"] or self.headers["authorization"])
        events = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in answer(model, body))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(events)))
        self.end_headers()
        self.wfile.write(events.encode())

    def do_GET(self):
        self.send_error(426)  # Codex first tries a WebSocket.

    def log_message(self, *arguments):
        pass


def _messages(model, body):
    blocks = [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    results = [json.dumps(block["content"]) for block in blocks if block["type"] == "tool_result"]
    model.results += results
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if calls := not results and any(tool["name"] == "Bash" for tool in body.get("tools", [])):
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": model.command(json.dumps(body))})}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": f"msg_{len(model.requests)}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(model, body):
    results = [json.dumps(item["output"]) for item in body["input"] if item.get("type") == "function_call_output"]
    model.results += results
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if not results:
        arguments = json.dumps({"cmd": model.command(json.dumps(body)), "yield_time_ms": 30_000})
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield {"type": "response.created", "response": {"id": "resp_1"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}}
