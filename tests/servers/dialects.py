"""What each provider adds to a reply, and the rules by which it refuses a later request. For `ScriptedServer`."""

import hashlib
import json

THINKING_TOKENS = 500


def signed(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def assistant_turns(body):
    """Those that the server wrote. A request without tools may hold made-up examples."""
    return [each for each in body["messages"] if each["role"] == "assistant"] if body.get("tools") else []


class Dialect:
    api = "chat"

    def embellished(self, request, reply):
        return reply

    def broken_rule(self, api, request):
        return None

    def error(self, message):
        return {"error": {"type": "invalid_request_error", "message": message}}


class Anthropic(Dialect):
    """A thinking block is bound to the system prompt, the tools and every message before it.

    https://platform.claude.com/docs/en/build-with-claude/preserved-thinking/fix-bound-to-a-different-conversation
    """

    api = "messages"

    def embellished(self, request, reply):
        signature = self._signature(request, request["messages"])
        return reply | {"content": [{"type": "thinking", "thinking": "Hm.", "signature": signature}, *reply["content"]]}

    def broken_rule(self, api, request):
        for place, turn in enumerate(request["messages"]):
            for block in turn["content"]:
                due = block["type"] == "thinking" and self._signature(request, request["messages"][:place])
                if due and block["signature"] != due:
                    return f"messages.{place}: The block is bound to a different conversation."
        return None

    def _signature(self, request, messages):
        """A cache marker may move."""
        blocks = [[turn["role"], block | {"cache_control": None}] for turn in messages for block in turn["content"]]
        return signed([request.get("system"), request.get("tools"), blocks])


class OpenAi(Dialect):
    """With nothing stored, a reasoning item comes back with its encrypted content, before the item that it led to.

    https://platform.openai.com/docs/guides/reasoning
    """

    api = "responses"

    def embellished(self, request, reply):
        led_to = [item | {"id": f"item_{number}"} for number, item in enumerate(reply["output"])]
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signed(led_to[:1])}
        return reply | {"output": [thought, *led_to]}

    def broken_rule(self, api, request):
        items = request["input"]
        for place, item in enumerate(items):
            if item["type"] == "reasoning" and item.get("encrypted_content") != signed(items[place + 1 : place + 2]):
                return "Item 'rs_1' of type 'reasoning' was provided without its required following item."
        return None


class Gateway(OpenAi):
    """Azure, or any gateway to OpenAI: current models take tools through Responses alone. The same guide."""

    api = "chat"

    def embellished(self, request, reply):
        return super().embellished(request, reply) if "input" in request else reply

    def broken_rule(self, api, request):
        if api == "responses":
            return super().broken_rule(api, request)
        refusal = "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions."
        return f"{refusal} Please use /v1/responses instead." if request.get("tools") else None


class Gemini(Dialect):
    """A turn's first call carries a signature that must come back. Thinking tokens are only in the total.

    https://ai.google.dev/gemini-api/docs/thought-signatures
    """

    def embellished(self, request, reply):
        for call in reply["choices"][0]["message"].get("tool_calls", [])[:1]:
            call["extra_content"] = {"google": {"thought_signature": signed(call["id"])}}
        usage = reply["usage"]
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"] + THINKING_TOKENS
        return reply

    def broken_rule(self, api, request):
        for call in (call for turn in assistant_turns(request) for call in turn.get("tool_calls", [])[:1]):
            if call.get("extra_content") != {"google": {"thought_signature": signed(call["id"])}}:
                return "Function call is missing a thought_signature in functionCall parts."
        return None

    def error(self, message):
        return [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]


class KeepsAField(Dialect):
    def embellished(self, request, reply):
        reply["choices"][0]["message"][self.field] = self.value
        return reply

    def broken_rule(self, api, request):
        if any(turn.get(self.field) != self.value for turn in assistant_turns(request)):
            return f"The `{self.field}` must be passed back to the API."
        return None


class DeepSeek(KeepsAField):
    """Where there are tools, each turn's reasoning comes back, though it be empty.

    https://api-docs.deepseek.com/guides/thinking_mode
    """

    field, value = "reasoning_content", ""


class Vllm(KeepsAField):
    """A model that thinks between calls needs its reasoning back. The real server would only answer worse.

    https://docs.vllm.ai/en/latest/features/interleaved_thinking/
    """

    field, value = "reasoning", "First the tables."


class OpenRouter(KeepsAField):
    """The reasoning blocks come back unchanged and in order.

    https://openrouter.ai/docs/guides/best-practices/reasoning-tokens#preserving-reasoning
    """

    field = "reasoning_details"
    value = [{"type": "reasoning.encrypted", "data": "AbC", "index": 0}]  # noqa: RUF012


DIALECTS = {each.__name__: each() for each in (Anthropic, OpenAi, Gateway, Gemini, DeepSeek, Vllm, OpenRouter)}
